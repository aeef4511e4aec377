import json
import re
import shutil
import struct
from contextlib import suppress
from random import Random

import pytest

import fifokv
from fifokv import buffers, sst
from tests.fifokv.faulty_disk import FaultyDisk, restore
from tests.fifokv.stores import HOUR, damage, filled, flip_bit, numbered, open_small, put_each, sst_files

RECORDS = numbered(100)
VICTIM = b"key-00040"


def contents(path, **options):
    with open_small(path, **options) as store:
        return dict(store.table("t").scan())


def without(records, *keys):
    return {key: value for key, value in records.items() if key not in keys}


def assert_only_victim_is_damaged(path, file):
    with open_small(path) as store:
        table, others = store.table("t"), without(RECORDS, VICTIM)
        with pytest.raises(fifokv.Damaged, match=re.escape(str(file))):
            table.get(VICTIM)
        assert table.get_many(others) == list(others.values())
    assert [problem.path for problem in fifokv.verify(path)] == [file]


@pytest.mark.parametrize("keep_index", [True, False])
@pytest.mark.parametrize("shift", [10, -3, -30, -50], ids=["value", "key", "entry", "checksum"])
def test_flipped_bit_is_an_error_that_names_the_file_and_repair_deletes_that_key_alone(
    path, shift, keep_index
):
    filled(path, {VICTIM: b"an older value"})
    filled(path, RECORDS)
    file = damage(path, RECORDS[VICTIM], shift)
    if not keep_index:
        shutil.rmtree(path / "index")
    assert_only_victim_is_damaged(path, file)
    assert fifokv.repair(path)[0] == f"Rewrote {file}. Keys deleted because their values were lost: 1."
    assert fifokv.verify(path) == []
    assert contents(path) == without(RECORDS, VICTIM)


@pytest.mark.parametrize("at", [0, 2**16 - 1, 2**16, 2**17 + 9])
def test_flipped_bit_anywhere_in_a_long_value_is_found(path, at):
    filled(path, RECORDS | {VICTIM: b"long value".ljust(2**17 + 10)})
    assert_only_victim_is_damaged(path, damage(path, b"long value", at))


@pytest.fixture
def killed_after_flush(path):
    disk = FaultyDisk(path)
    with open_small(path, disk=disk, file_bytes=2**20) as store:
        put_each(store.table("t", HOUR), RECORDS)
        store.flush()
        image = disk.after_kill()
    return restore(image, path)


def test_flipped_bit_in_an_unsealed_file_is_not_taken_for_its_end(killed_after_flush):
    assert_only_victim_is_damaged(killed_after_flush, damage(killed_after_flush, RECORDS[VICTIM], 10))


def test_recovery_reads_on_past_a_record_whose_key_is_lost_and_says_so(killed_after_flush, caplog):
    file = damage(killed_after_flush, RECORDS[VICTIM], -3)
    assert contents(killed_after_flush) == without(RECORDS, VICTIM)
    assert f"{file} is damaged" in caplog.text


@pytest.mark.parametrize("at", [9, 20, -4000], ids=["version", "header", "footer"])
def test_damaged_header_or_footer_loses_no_record(path, at):
    filled(path, RECORDS)
    file = sst_files(path)[1]
    flip_bit(file, at)
    assert [problem.path for problem in fifokv.verify(path)] == [file]
    shutil.rmtree(path / "index")
    assert contents(path, read_only=True) == contents(path) == RECORDS


@pytest.mark.parametrize(
    "harm", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:5000])]
)
def test_lost_file_is_reported_and_repair_revives_nothing_that_it_overwrote(path, harm):
    filled(path, {VICTIM: b"an older value"})
    filled(path, {VICTIM: RECORDS[VICTIM]})
    filled(path, without(RECORDS, VICTIM))
    file = sst_files(path)[1]
    harm(file)
    assert_only_victim_is_damaged(path, file)
    fifokv.repair(path)
    assert fifokv.verify(path) == []
    assert contents(path) == without(RECORDS, VICTIM)


def test_crash_at_any_call_of_a_repair_leaves_a_store_that_can_be_repaired(memory_path):
    root, images, random = memory_path / "store", [], Random(0)
    filled(root, {VICTIM: RECORDS[VICTIM], b"other": b"value"})
    damage(root, RECORDS[VICTIM])
    disk = FaultyDisk(root, lambda _: images.extend([disk.after_kill(), disk.after_power_cut(random)]))
    fifokv.repair(root, disk=disk)
    assert len(images) > 10
    for image in images:
        fifokv.repair(restore(image, root))
        assert contents(root) == {b"other": b"value"}


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize("state", ["missing", "behind", "foreign", "garbage", "cut short"])
def test_index_that_does_not_match_the_files_is_rebuilt_with_progress(path, tmp_path, state, read_only):
    index, other = path / "index", tmp_path / "other"
    filled(path, {VICTIM: b"an older value"})
    if state == "behind":
        shutil.copytree(index, other / "index")
    filled(path, RECORDS)
    if state == "foreign":
        filled(other, numbered(200, size=300))
    if state in ("garbage", "cut short"):
        for file in index.glob("*.sst" if state == "cut short" else "*"):
            file.write_bytes(file.read_bytes()[:100] if state == "cut short" else b"garbage")
    else:
        shutil.rmtree(index)
        if other.exists():
            (other / "index").rename(index)
    reports = []
    assert contents(path, read_only=read_only, progress=lambda *counts: reports.append(counts)) == RECORDS
    unread = len(sst_files(path)) - (state == "behind")
    assert reports == [(done + 1, unread) for done in range(unread)]


def test_index_that_is_ahead_of_the_files_is_rebuilt(path):
    filled(path, RECORDS)
    filled(path, {VICTIM: b"newer", b"extra": b""})
    sst_files(path)[-1].unlink()
    assert contents(path) == RECORDS


@pytest.mark.parametrize(
    "read", [lambda table, keys: table.get_many(keys), lambda table, _: list(table.scan())]
)
def test_bad_block_deep_in_the_index_is_an_error_and_the_next_opening_rebuilds_it(path, read):
    records = numbered(5000, size=10)
    with fifokv.open(path) as store:
        store.table("t", HOUR).put_many(records.items())
    [file] = (path / "index").glob("*.sst")
    flip_bit(file, file.stat().st_size // 2)
    assert [problem.path for problem in fifokv.verify(path)] == [path / "index"]
    with open_small(path) as store, pytest.raises(fifokv.Damaged, match="index"):
        read(store.table("t"), list(records))
    assert contents(path) == records


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: flip_bit(file, 52)])
def test_store_without_its_catalog_is_refused_and_repair_keeps_the_records(path, harm):
    filled(path, RECORDS)
    harm(path / "store.json")
    with pytest.raises(fifokv.Damaged, match=r"store\.json"):
        open_small(path)
    assert "'recovered-1'" in fifokv.repair(path)[0]
    with open_small(path) as store:
        assert dict(store.table("recovered-1").scan()) == RECORDS


@pytest.mark.parametrize("part", ["store.json", "buffers", "data"])
def test_unknown_version_is_refused_by_name(path, monkeypatch, part):
    with monkeypatch.context() as patch:
        if part != "store.json":
            patch.setattr(sst if part == "data" else buffers, "VERSION", 7)
        filled(path, RECORDS)
    if part == "store.json":
        (path / part).write_text(json.dumps({"version": 7}))
    shutil.rmtree(path / "index")
    with pytest.raises(fifokv.Error, match=f"{re.escape(str(path / part))}.* has format version 7"):
        open_small(path)


def mutate(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        # Near the start are the headers, which most deserve it.
        at = random.randrange(max(1, min(len(data), random.choice([64, 300, 4300, len(data), len(data)]))))
        source, size = random.randrange(len(data) + 1), random.choice([1, 8, 200, 5000])
        match random.randrange(5):
            case 0:
                data[at : at + size] = random.randbytes(size)
            case 1:
                data[at : at + size] = bytes(size)
            case 2:
                data[at : at + 4] = struct.pack("<I", random.choice([0, 1, 4096, 2**31, 2**32 - 1]))
            case 3:
                data[at : at + size] = data[source : source + size]
            case 4:
                del data[at:]
    return bytes(data)


def test_mangled_files_and_buffers_give_clean_errors_and_never_wrong_bytes(memory_path):
    root, random = memory_path / "store", Random(0)
    records = numbered(60, size=700)
    disk = FaultyDisk(root)
    with open_small(root, disk=disk) as store:
        table = store.table("t", HOUR)
        for number, item in enumerate(records.items()):
            table.put(*item)
            if number == 50:
                table.flush()
        image = {name: data for name, data in disk.after_kill().items() if "index/" not in name}
    targets = sorted(name for name in image if name == "buffers" or name.endswith(".sst"))
    readable = set()
    for _ in range(400):
        target = random.choice(targets)
        restore(image | {target: mutate(image[target], random)}, root)
        try:
            store = open_small(root, read_only=random.random() < 0.3)
        except fifokv.Error as error:
            assert "format version" in str(error)
            continue
        with store:
            table, right = store.table("t"), 0
            for key, value in records.items():
                with suppress(fifokv.Damaged):
                    found = table.get(key)
                    assert found in (value, None)
                    right += found == value
        readable.add(right)
        if random.random() < 0.2:
            fifokv.repair(root)
            assert fifokv.verify(root) == []
            assert len(contents(root)) >= right
    assert len(records) in readable
    assert len(readable) > 10
