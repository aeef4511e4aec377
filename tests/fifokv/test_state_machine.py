"""Random steps on a store and on a dict, which must agree after each."""

import shutil
from random import Random

import pytest

from tests.fifokv.faulty_disk import FaultyDisk, restore
from tests.fifokv.stores import SECOND, open_small

NAMES = ("a", "b", "c")


class Machine:
    def __init__(self, root, seed):
        self.root = root
        self.random = Random(seed)
        self.model = {name: {} for name in NAMES}
        self.clock_ms = 0
        self.open()

    def open(self):
        self.disk = FaultyDisk(self.root)
        buffer_bytes = self.random.choice([64, 256]) * 1024
        self.store = open_small(self.root, disk=self.disk, buffer_bytes=buffer_bytes, max_open_files=2)
        self.tables = {name: self.create(name) for name in NAMES}

    def create(self, name):
        compression = self.random.choice([None, "zstd", "lz4"])
        table = self.store.table(name, SECOND, own_clock=True, compression=compression)
        table.set_clock(self.clock_ms)
        return table

    def key(self):
        return bytes(self.random.choices(b"\x00ab\xff", k=self.random.randrange(5)))

    def value(self):
        size = self.random.choice([0, 5, 50, 50, 500, 4000, 4096 - 55, 70_000 * (self.random.random() < 0.1)])
        return self.random.randbytes(size) * self.random.randint(1, 2)

    def live(self, name):
        records = sorted(self.model[name].items())
        return {key: record for key, record in records if record[1] + 1000 >= self.clock_ms}

    def put(self, name):
        keys = [self.key() for _ in range(self.random.choice([1, 1, 3, 20]))]
        records = [
            (self.value(), self.clock_ms + self.random.randint(-1100, 100), self.random.getrandbits(64))
            for _ in keys
        ]
        values, times_ms, tags = zip(*records, strict=True)
        self.tables[name].put_many(zip(keys, values, strict=True), times_ms=times_ms, tags=tags)
        self.model[name].update(zip(keys, records, strict=True))

    def delete(self, name):
        keys = [self.key() for _ in range(3)]
        self.tables[name].delete_many(keys)
        for key in keys:
            self.model[name].pop(key, None)

    def advance(self, _):
        self.clock_ms += self.random.randrange(200)
        for table in self.tables.values():
            table.set_clock(self.clock_ms)

    def expire(self, name):
        self.tables[name].expire()

    def flush(self, name):
        self.tables[name].flush()

    def drop(self, name):
        self.store.drop_table(name)
        self.tables[name], self.model[name] = self.create(name), {}

    def reopen(self, _):
        self.store.close()
        if self.random.random() < 0.3:
            shutil.rmtree(self.root / "index")
        self.open()

    def kill(self, _):
        self.restart_from(self.disk.after_kill())

    def cut_power(self, _):
        self.store.flush()
        self.restart_from(self.disk.after_power_cut(self.random))

    def restart_from(self, image):
        self.store.close()
        restore(image, self.root)
        self.open()

    def read_from_outside(self, name):
        with open_small(self.root, read_only=True) as store:
            table = store.table(name)
            table.set_clock(self.clock_ms)
            self.compare(table)

    def compare(self, table):
        live, keys = self.live(table.name), [self.key() for _ in range(20)]
        assert table.get_many(keys) == [live[key][0] if key in live else None for key in keys]
        assert table.stamps(keys) == [live[key][1:] if key in live else None for key in keys]
        prefix, start, stop = self.key()[:1], self.key(), self.random.choice([None, self.key()])
        in_range = [
            key for key in live if key.startswith(prefix) and start <= key and (stop is None or key < stop)
        ]
        assert list(table.scan(prefix, start=start, stop=stop)) == [(key, live[key][0]) for key in in_range]
        assert list(table.scan_stamps()) == [(key, record[1:]) for key, record in live.items()]


STEPS = {
    Machine.put: 50,
    Machine.delete: 10,
    Machine.advance: 15,
    Machine.expire: 6,
    Machine.flush: 4,
    Machine.drop: 0.5,
    Machine.reopen: 2,
    Machine.kill: 3,
    Machine.cut_power: 2,
    Machine.read_from_outside: 3,
}


@pytest.mark.parametrize("seed", range(6))
def test_store_agrees_with_a_dict_through_expiry_reopening_and_crashes(memory_path, seed):
    machine = Machine(memory_path / "store", seed)
    try:
        for step in machine.random.choices(list(STEPS), list(STEPS.values()), k=600):
            name = machine.random.choice(NAMES)
            step(machine, name)
            machine.compare(machine.tables[name])
    finally:
        machine.store.close()
