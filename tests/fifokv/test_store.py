import errno
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import psutil
import pytest
import rocksdict

import fifokv
from fifokv import index, writer
from fifokv.flusher import Flusher
from tests.fifokv.faulty_disk import FaultyDisk
from tests.fifokv.stores import HOUR, SECOND, filled, numbered, open_small, put_each, sst_files, wait_until


def test_tables_keep_their_names_settings_and_metadata(path):
    names = ["", "../up", 'a "b"\n/c', "特徴"]
    with open_small(path) as store:
        for name in names:
            table = store.table(name, HOUR, compression="lz4")
            table.put(b"key", name.encode())
            table.set_metadata({"schema": [name]})
        store.table("../up", 2 * HOUR)
    with open_small(path, read_only=True) as store:
        assert store.table_names() == sorted(names)
        for table in map(store.table, names):
            assert (table.get(b"key"), table.metadata) == (table.name.encode(), {"schema": [table.name]})
            assert (table.ttl, table.compression) == (2 * HOUR if table.name == "../up" else HOUR, "lz4")
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]


def test_dropped_table_frees_its_files_and_comes_back_empty(path):
    with open_small(path) as store:
        table = store.table("t", HOUR)
        put_each(table, numbered(100))
        store.drop_table("t")
        store.drop_table("t")
        assert (store.stats(), sst_files(path), store.table_names()) == ((0, 0, 0), [], [])
        with pytest.raises(fifokv.Error, match="was dropped"):
            table.get(b"key-00001")
        assert list(store.table("t", HOUR).scan()) == []


def test_expired_files_are_counted_and_stay_counted_when_their_table_is_dropped(path):
    with open_small(path) as store:
        table = store.table("t", SECOND, own_clock=True)
        for time_ms in (0, 0, 5000):
            table.put(b"key", bytes(40_000), time_ms=time_ms)
        table.set_clock(5000)
        table.expire()
        assert (table.stats().files, table.stats().expired_files) == (1, 2)
        store.drop_table("t")
        assert store.stats() == (0, 0, 2)


def test_stats_match_the_files(path):
    with open_small(path) as store:
        put_each(store.table("a", HOUR), numbered(100))
        put_each(store.table("b", HOUR), numbered(10))
        while_open = store.stats()
    files = sst_files(path)
    assert while_open == (sum(file.stat().st_size for file in files), len(files), 0)
    with open_small(path) as store:
        assert store.stats() == while_open


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda store: store.table("new"), fifokv.Error, "no table 'new'"),
        (lambda store: store.table(b"new", HOUR), TypeError, "name must be text"),
        (lambda store: store.table("new", 60), TypeError, "must be a timedelta"),
        (lambda store: store.table("new", -HOUR), ValueError, "must not be negative"),
        (lambda store: store.table("new", HOUR, compression="gzip"), ValueError, "'zstd', 'lz4' or None"),
        (lambda store: fifokv.open(store.path, buffer_bytes=1), ValueError, "at least 65,536"),
        (lambda store: fifokv.open(store.path), fifokv.Locked, "already open for writing"),
        (lambda store: fifokv.open(store.path / "no", read_only=True), fifokv.Error, "no store at"),
        (lambda store: fifokv.open(store.path / "lock"), fifokv.Error, "Not a directory"),
    ],
)
def test_wrong_use_is_explained(path, call, error, message):
    with open_small(path) as store:
        with pytest.raises(error, match=message):
            call(store)
        assert store.table_names() == []


def test_folder_with_an_index_of_its_own_is_left_alone(path):
    (path / "index").mkdir(parents=True)
    (path / "index" / "CURRENT").write_text("mine")
    with pytest.raises(fifokv.Error, match="is not a store"):
        fifokv.open(path)
    assert (path / "index" / "CURRENT").read_text() == "mine"


def test_closed_store_refuses_use_and_an_unfinished_scan_does_not_keep_it_locked(path):
    filled(path, numbered(100))
    with open_small(path) as store:
        table = store.table("t")
        scan = table.scan()
        next(scan)
    for call in (lambda: table.get(b"a"), lambda: table.put(b"a", b""), lambda: list(scan), store.stats):
        with pytest.raises(fifokv.Error, match="closed"):
            call()
    rebuilt = []
    open_small(path, progress=lambda *counts: rebuilt.append(counts)).close()
    assert rebuilt == []


def test_program_that_ends_without_closing_leaves_its_puts_in_the_files(path):
    program = """
import datetime, sys, fifokv
fifokv.open(sys.argv[1]).table("t", datetime.timedelta(days=1)).put(b"k", b"v")
"""
    subprocess.run([sys.executable, "-c", program, path], check=True)
    (path / "buffers").unlink()
    with open_small(path) as store:
        assert store.table("t").get(b"k") == b"v"


def test_read_only_store_changes_nothing(path):
    filled(path, numbered(100))
    before = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    with open_small(path, read_only=True) as store:
        table = store.table("t", HOUR)
        for call in (
            lambda: table.put(b"a", b""),
            lambda: store.drop_table("t"),
            lambda: store.table("t", SECOND),
        ):
            with pytest.raises(fifokv.Error, match="read-only"):
                call()
        assert len(list(table.scan())) == 100
    assert {file: file.read_bytes() for file in path.rglob("*") if file.is_file()} == before


def test_readers_inside_and_outside_see_every_put_that_returned_while_files_come_and_go(path):
    keys, done, stop = 200, 0, threading.Event()

    def check(table, at_least):
        numbers = range(max(0, at_least - keys), at_least)
        for number, value in zip(numbers, table.get_many([b"%d" % (n % keys) for n in numbers]), strict=True):
            # Only a reader that has fallen a whole TTL behind may find a record gone.
            assert int(value) >= number if value else done - number >= 1000

    def read_inside():
        while not stop.wait(0.002):
            check(table, done)

    def read_outside():
        while not stop.wait(0.002):
            at_least = done
            with open_small(path, read_only=True) as outside:
                check(outside.table("t"), at_least)

    with open_small(path, buffer_bytes=2**18, file_bytes=2**18) as store, ThreadPoolExecutor(3) as pool:
        table = store.table("t", SECOND, own_clock=True)
        readers = [pool.submit(read) for read in (read_inside, read_inside, read_outside)]
        try:
            for number in range(15_000):
                table.set_clock(number)
                table.put(b"%d" % (number % keys), (b"%d" % number).ljust(3000))
                done = number + 1
        finally:
            stop.set()
        for reader in readers:
            reader.result()


def test_size_limit_refuses_a_whole_batch_evicts_nothing_and_lifts_as_records_expire(path):
    with open_small(path, max_bytes=200_000) as store:
        table, kept = store.table("t", SECOND, own_clock=True), {}
        table.set_clock(0)
        with pytest.raises(fifokv.Full, match="limit of 200,000"):
            for number in range(100):
                batch = {b"%d-%d" % (number, part): bytes(2000) for part in range(3)}
                table.put_many(batch.items())
                kept |= batch
        assert dict(table.scan()) == kept
        assert 180_000 < store.stats().disk_bytes <= 200_000
        table.set_clock(1001)
        table.put(b"again", bytes(150_000))


@pytest.mark.parametrize("foreseen", [True, False])
def test_full_disk_refuses_puts_until_there_is_room_again(path, monkeypatch, foreseen):
    def refuse_blocks(name):
        if name == "allocate":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    disk, records = FaultyDisk(path), numbered(5)
    with open_small(path, disk=disk) as store:
        table = store.table("t", HOUR)
        put_each(table, records)
        if foreseen:
            monkeypatch.setattr(disk, "usable_bytes", lambda _: 0)
        else:
            monkeypatch.setattr(disk, "before", refuse_blocks)
        for refusing in (table, store.table("empty", HOUR)):
            with pytest.raises(fifokv.Full, match="is full"):
                refusing.put_many([(b"small", b""), (b"large", bytes(100_000))])
        table.flush()
        monkeypatch.undo()
        table.put(b"later", bytes(100_000))
    with open_small(path) as store:
        assert dict(store.table("t").scan()) == records | {b"later": bytes(100_000)}


def test_index_without_room_holds_back_puts_and_catches_up_later(path, monkeypatch):
    def refuse(*_, **__):
        raise fifokv.Full("The disk is full.")

    records, kept = numbered(100, size=40_000), {}
    with open_small(path) as store:
        table = store.table("t", HOUR)
        with monkeypatch.context() as patch, pytest.raises(fifokv.Full):
            patch.setattr(index.Index, "write", refuse)
            for key, value in records.items():
                table.put(key, value)
                kept[key] = value
        assert dict(table.scan()) == kept
        put_each(table, records)
        assert dict(table.scan()) == records


def test_file_that_is_indexed_the_moment_it_is_finished_is_counted_right(path, monkeypatch):
    ask_sync = Flusher.ask_sync

    def let_the_other_threads_run(flusher, file, *, finish=False):
        end = ask_sync(flusher, file, finish=finish)
        if finish:
            wait_until(lambda: file.sealed)
            time.sleep(0.005)
        return end

    monkeypatch.setattr(Flusher, "ask_sync", let_the_other_threads_run)
    with open_small(path) as store:
        table = store.table("t", HOUR)
        for _ in range(40):
            table.put_many([(b"key", b"")] * 1000)
        assert table.stats().disk_bytes == sum(file.stat().st_size for file in sst_files(path))


def test_files_descriptors_and_index_stay_bounded_over_many_ttls(memory_path):
    process, random = psutil.Process(), Random(0)
    descriptors = process.num_fds()
    with open_small(memory_path, max_open_files=4) as store:
        table = store.table("t", SECOND, own_clock=True)
        for now_ms in range(0, 20_000, 20):
            table.set_clock(now_ms)
            table.put_many([(b"%d-%d" % (now_ms, n), bytes(500)) for n in range(20)])
            assert table.get(b"%d-0" % random.randrange(max(0, now_ms - 1000), now_ms + 1, 20)) == bytes(500)
            table.expire()
            assert process.num_fds() < descriptors + 60  # The index has up to about 30.
            assert store.stats().disk_bytes < 1.5 * 51 * 20 * 600
    assert process.num_fds() <= descriptors
    database = rocksdict.Rdict(str(memory_path / "index"), rocksdict.Options(raw_mode=True))
    assert 51 * 20 <= sum(1 for _ in database.keys()) < 2.5 * 51 * 20  # noqa: SIM118 - not a dict.
    database.close()


def test_many_tables_share_few_buffers_and_a_bounded_number_of_open_files(memory_path, monkeypatch):
    monkeypatch.setattr(writer, "_OPEN_FILES", 20)
    records, process = numbered(5, size=3000), psutil.Process()
    descriptors = process.num_fds()
    with open_small(memory_path) as store:
        tables = [store.table(str(number), HOUR) for number in range(100)]
        for item in records.items():
            for table in tables:
                table.put(*item)
        wait_until(lambda: process.num_fds() < descriptors + 40)
        assert all(dict(table.scan()) == records for table in tables)
