import errno
import os
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

import fifokv
from fifokv.flusher import Flusher
from tests.fifokv.faulty_disk import FaultyDisk, restore
from tests.fifokv.history import History, random_step
from tests.fifokv.stores import HOUR, numbered, open_small, put_each, wait_until

ALL_CALLS = {"open", "allocate", "write", "torn write", "truncate", "sync", "sync_folder", "rename", "remove"}


def run_workload(root, disk, history, seed, steps):
    random = Random(seed)
    for _ in range(2):
        with open_small(root, disk=disk) as store:
            for _ in range(steps // 2):
                random_step(history, store, random)
        history.flushed = history.returned


def crashes_during(root, history, work, seed):
    """At each call that `work` makes: its name, an image, the history, and how many writes must be there."""
    crashes, random = [], Random(seed)

    def take_images(name):
        returned, flushed = history.returned, history.flushed
        killed, cut = disk.after_kill(), disk.after_power_cut(random)
        for image, certain in ((killed, returned), (cut, flushed)):
            crashes.append((name, image, replace(history.now(), flushed=flushed), certain))

    disk = FaultyDisk(root, take_images)
    work(disk)
    return crashes


def workload_crashes(root, seed, steps):
    history = History()
    return crashes_during(root, history, lambda disk: run_workload(root, disk, history, seed, steps), seed)


@pytest.mark.parametrize("seed", [1, 2])
def test_kill_or_power_cut_at_every_file_operation_loses_nothing_promised(memory_path, seed):
    crashes = workload_crashes(memory_path / "live", seed, steps=60)
    assert {name for name, *_ in crashes} == ALL_CALLS
    for _, image, history, certain in crashes:
        with open_small(restore(image, memory_path / "crashed")) as store:
            history.check(store, certain)


def test_crash_at_every_file_operation_of_a_recovery_loses_nothing_promised(memory_path):
    first_crashes = workload_crashes(memory_path / "live", seed=3, steps=40)
    calls = Counter()
    for _, image, history, certain in Random(3).sample(first_crashes, 16):
        root = restore(image, memory_path / "recovering")
        history.returned, history.flushed = certain, min(certain, history.flushed)
        crashes = crashes_during(root, history, lambda disk: open_small(disk.root, disk=disk).close(), 3)
        for name, again, _, still_certain in crashes:
            calls[name] += 1
            with open_small(restore(again, memory_path / "crashed")) as store:
                history.check(store, still_certain)
            assert fifokv.verify(memory_path / "crashed") == []
    assert calls["write"] > 20
    assert calls["sync"] > 20


def test_power_cut_during_expiry_never_brings_back_an_overwritten_value(memory_path):
    root, random, images = memory_path / "live", Random(0), []
    disk, history = FaultyDisk(root), History()
    with open_small(root, disk=disk) as store:
        for version in b"abcd":
            history.put(store, "a", [(b"key", bytes([version]) * 40_000)])
        history.flush(store)
        disk.before = lambda _: images.extend(disk.after_power_cut(random) for _ in range(4))
        history.advance(store, 5000)
        store.table("a").expire()
        assert store.stats().files == 0
        images.extend(disk.after_power_cut(random) for _ in range(20))
    for image in images:
        with open_small(restore(image, root)) as store:
            history.check(store, history.flushed)


def test_interrupted_put_loses_nothing_earlier(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_small(path) as store:
        table = store.table("t", HOUR)
        table.put(b"earlier", b"value")
        with monkeypatch.context() as patch:
            patch.setattr(Flusher, "_next_buffer", interrupt)
            table.put(b"half", b"x" * 10_000)
    with open_small(path) as store:
        assert dict(store.table("t").scan()) == {b"earlier": b"value"}


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
def test_failure_of_any_one_call_is_a_clean_error_and_loses_nothing_promised(memory_path, code):
    root, errors = memory_path / "store", 0
    for failing in range(10_000):
        calls = iter(range(10_000))

        def fail_once(name, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(code, os.strerror(code))

        history = History()
        try:
            run_workload(restore({}, root), FaultyDisk(root, fail_once), history, seed=4, steps=24)
        except fifokv.Error:
            errors += 1
        with open_small(root) as store:
            history.check(store, history.returned)
        if next(calls) <= failing:
            break
    assert errors > 50


def test_failed_sync_stops_all_writing_and_is_never_tried_again(path):
    calls = []

    def fail_syncs(name):
        calls.append(name)
        if name == "sync":
            raise OSError(errno.EIO, "Input/output error")

    disk = FaultyDisk(path)
    store = open_small(path, disk=disk)
    table = store.table("t", HOUR)
    disk.before = fail_syncs
    table.put(b"a", b"1")
    for attempt in (table.flush, table.flush, lambda: table.put(b"b", b"2")):
        with pytest.raises(fifokv.Error, match=r"Input/output error.*reopen"):
            attempt()
    assert table.get(b"a") == b"1"
    with pytest.raises(fifokv.Error):
        store.close()
    assert calls.count("sync") == 1
    with open_small(path) as store:
        assert dict(store.table("t").scan()) == {b"a": b"1"}


def test_table_flushes_by_itself(path):
    disk = FaultyDisk(path)
    with open_small(path, disk=disk) as store:
        table = store.table("t", HOUR)
        calls = []
        disk.before = calls.append
        table.put(b"key", b"value")
        wait_until(lambda: "sync" in calls)
        image = disk.after_power_cut(Random(0))
    del image["buffers"]
    with open_small(restore(image, path)) as store:
        assert store.table("t").get(b"key") == b"value"


def test_torn_last_record_is_dropped_and_the_rest_kept(path):
    disk, records = FaultyDisk(path), numbered(3, size=100)
    with open_small(path, disk=disk) as store:
        put_each(store.table("t", HOUR), records)
        image = disk.after_kill()
    torn = records.pop(b"key-00002")
    image = {name: data.replace(torn, torn[:50] + bytes(50)) for name, data in image.items()}
    with open_small(restore(image, path)) as store:
        assert dict(store.table("t").scan()) == records
    assert fifokv.verify(path) == []


WRITER = """
import itertools, os, random, sys, datetime, fifokv
store = fifokv.open(sys.argv[1], buffer_bytes=2**20, file_bytes=2**19)
tables = [store.table(str(number), datetime.timedelta(hours=1)) for number in range(3)]
for number in itertools.count(int(sys.argv[2])):
    size = random.Random(number).choice([10, 1000, 30_000, 200_000])
    tables[number % 3].put(b"%d" % (number % 300), (b"%08d" % number).ljust(size), tag=number)
    os.write(1, b"%d\\n" % number)
"""


def test_real_kills_lose_no_put_that_returned(path):
    random, first = Random(5), 0
    for _ in range(8):
        with subprocess.Popen(
            [sys.executable, "-c", WRITER, path, str(first)], stdout=subprocess.PIPE
        ) as writer:
            lines = [writer.stdout.readline() for _ in range(random.randrange(1, 500))]
            writer.kill()
            last = int((lines + writer.stdout.readlines())[-1])
        assert writer.returncode == -signal.SIGKILL
        with fifokv.open(path, read_only=random.random() < 0.5) as store:
            for number in range(max(0, last - 299), last + 1):
                value = store.table(str(number % 3)).get(b"%d" % (number % 300))
                assert int(value) == number or int(value) == number + 300 == last + 1
        first = last + 1
    assert fifokv.verify(path) == []
