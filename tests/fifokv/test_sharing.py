"""A store among the other threads of its process, under the process's limits, and across a fork."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import rocksdict

import fifokv
from fifokv import index, reader, scratch, upkeep
from fifokv.disk import Handle
from fifokv.log import Log
from tests.fifokv.faulty_disk import FaultyDisk
from tests.fifokv.stores import HOUR, filled, numbered, open_small, wait_until


def run(program, path):
    subprocess.run([sys.executable, "-c", program, path], check=True, timeout=60)


FORKING = """
import atexit, datetime, os, sys
passed = []
# Runs after fifokv's own handler, and before RocksDB's, which waits for threads that a child does not have.
atexit.register(lambda: passed and os._exit(0))
import fifokv
go_on, tell = os.pipe()
started, say_started = os.pipe()
with fifokv.open(sys.argv[1]) as store:
    table = store.table("t", datetime.timedelta(days=1))
    table.put(b"before", b"1")
    if (child := os.fork()) == 0:
        os.close(tell)
        os.write(say_started, b".")
        os.read(go_on, 1)
        for call in (lambda: table.put(b"child", b"x" * 100), lambda: table.get(b"before"), store.flush):
            try:
                call()
                sys.exit("The child could use its parent's store.")
            except fifokv.Error as error:
                assert "before a fork" in str(error)
        with fifokv.open(sys.argv[1], read_only=True) as own:
            assert own.table("t").get(b"after") == b"2"
        passed.append(True)
        sys.exit(1)
    os.read(started, 1)
    table.put(b"after", b"2")
with fifokv.open(sys.argv[1]) as store:
    os.close(tell)
    assert os.waitpid(child, 0)[1] == 0
    assert dict(store.table("t").scan()) == {b"before": b"1", b"after": b"2"}
"""


def test_forked_child_can_neither_use_nor_close_nor_keep_locked_its_parents_store(path):
    run(FORKING, path)


FEW_DESCRIPTORS = """
import os, resource, sys, fifokv
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
with fifokv.open(sys.argv[1]) as store:
    taken = [os.dup(1) for _ in range(90 - len(os.listdir("/dev/fd")))]
    assert all(store.table("t").get(b"key-%05d" % number) for number in range(40))
"""


def test_reader_makes_do_with_the_descriptors_that_its_process_has_left(path):
    filled(path, numbered(40, size=40_000))
    run(FEW_DESCRIPTORS, path)


NO_DESCRIPTORS = """
import os, resource, sys, fifokv
for spare in range(1, 20):
    resource.setrlimit(resource.RLIMIT_NOFILE, (3 + spare, 100))
    try:
        fifokv.open(sys.argv[1], progress=lambda *_: sys.exit("The index was rebuilt.")).close()
    except fifokv.Error as error:
        assert type(error) is fifokv.Error and "Too many open files" in str(error), error
"""


def test_lack_of_descriptors_is_not_taken_for_damage(path):
    filled(path, numbered(100))
    run(NO_DESCRIPTORS, path)


@pytest.mark.parametrize("method", ["get_many", "stamps"])
def test_lookup_that_a_close_overtakes_is_an_error_and_not_an_absent_key(path, monkeypatch, method):
    def find_then_close(log, keys, find=Log.find):
        entries = find(log, keys)
        store.close()
        return entries

    filled(path, {b"key": b"value"})
    store = open_small(path)
    monkeypatch.setattr(Log, "find", find_then_close)
    with pytest.raises(fifokv.Error, match="closed"):
        getattr(store.table("t"), method)([b"key"])


def test_store_that_is_closed_during_lookups_opens_again_with_its_index(path):
    records = numbered(20_000, size=10)
    with fifokv.open(path) as store:
        store.table("t", HOUR).put_many(records.items())

    def look_up(table, started):
        with pytest.raises(fifokv.Error, match="closed"):
            while True:
                assert all(table.stamps(records))
                started.set()

    rebuilt = []
    with ThreadPoolExecutor(3) as pool:
        for _ in range(3):
            with open_small(path, progress=lambda *counts: rebuilt.append(counts)) as store:
                started = threading.Event()
                readers = [pool.submit(look_up, store.table("t"), started) for _ in range(3)]
                assert started.wait(30)
            for done in readers:
                done.result()
    assert rebuilt == []


def test_stalled_index_keeps_neither_readers_nor_flushes_waiting(path, monkeypatch):
    def offer_and_note(self, batch, offer=index.Index._offer):
        taken.append(offer(self, batch))
        return taken[-1]

    def stall_at(files):
        triggers = ("file_num_compaction", "slowdown_writes", "stop_writes")
        database.set_options({f"level0_{name}_trigger": str(files) for name in triggers})

    taken, calls, disk = [], [], FaultyDisk(path)
    monkeypatch.setattr(index.Index, "_offer", offer_and_note)
    with open_small(path, disk=disk) as store:
        table, database = store.table("t", HOUR), store._index._db
        database.flush()
        environment = rocksdict.Env()
        environment.set_background_threads(0)  # Nothing is compacted.
        try:
            stall_at(1)
            table.put(b"first", bytes(40_000))
            wait_until(lambda: False in taken)
            assert table.get(b"first") == bytes(40_000)
            disk.before = calls.append
            table.put(b"second", b"")
            wait_until(lambda: "sync" in calls)
        finally:
            environment.set_background_threads(1)
            stall_at(100)
    assert taken[-1]


@pytest.mark.parametrize("has_gets", [True, False])
def test_writes_are_kept_small_while_gets_wait_behind_them(path, monkeypatch, has_gets):
    def write_and_note(self, offset, pieces, write=Handle.write):
        counts.append(len(pieces))
        write(self, offset, pieces)

    filled(path, {b"key": b"value"})
    counts = []
    monkeypatch.setattr(reader, "_LULL_S", 3600)
    monkeypatch.setattr(upkeep, "_TICK_S", 3600)
    monkeypatch.setattr(Handle, "write", write_and_note)
    with open_small(path) as store:
        if has_gets:
            assert store.table("t").get(b"key") == b"value"
        store.table("t").put(b"six buffers", bytes(22_000))
    assert (max(counts) == 1) == has_gets


def test_threads_share_the_memory_for_large_reads(path):
    records = numbered(8, size=300_000)
    filled(path, records)

    def read(table):
        assert table.get_many(records) == list(records.values())
        assert table.get(b"key-00003") == records[b"key-00003"]
        return len(scratch.own(1).obj)

    with open_small(path) as store, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, [store.table("t")] * 40)) == {scratch.SMALL_BYTES}
