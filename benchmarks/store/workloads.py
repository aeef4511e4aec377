"""What is done to a store and measured. Each workload runs in a process of its own."""

import itertools
import multiprocessing
import os
import random
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import fifokv
from benchmarks.store import tools
from benchmarks.store.data import GIB, KIB, MIB, Records
from benchmarks.store.gets import Figures, cold_gets, drop_from_page_cache, tail, timed_get
from benchmarks.store.stores import Fifokv, RocksDb, Setup, open_store
from benchmarks.store.tools import GETS_PER_S, PRELOADED_BYTES

_READ_SHARE = 0.15
_BATCHES_PER_READ = 8
_TABLES = 64


def write(name: str, path: Path, setup: Setup, total_bytes: int, gets: int = 3000) -> Figures:
    """Write, and then read at random what is no longer in memory."""
    records = Records(setup.value_bytes, compressible=setup.compression is not None)
    store = open_store(name, path, setup)
    figures = _measure_writes(store, records, total_bytes)
    figures["disk/data"] = _disk_bytes(path) / total_bytes
    figures |= cold_gets(store, path, records, total_bytes // setup.value_bytes, gets)
    figures["files"] = len(list(path.glob(store.value_files)))
    figures["RSS MiB"] = _peak_rss_mib()
    store.close()
    return figures


def mixed(name: str, path: Path, setup: Setup, total_bytes: int) -> Figures:
    """Write while old records expire and 15% of the records are read, each at a random later time."""
    records = Records(setup.value_bytes)
    store = open_store(name, path, setup)
    source = random.Random(2)
    live = setup.live_bytes // setup.value_bytes
    step = _BATCHES_PER_READ * records.per_batch
    disk_bytes: list[int] = []

    def read(written: int) -> None:
        if written % step == 0:
            oldest = max(0, written - live)
            numbers = [source.randrange(oldest, written) for _ in range(round(step * _READ_SHARE))]
            records.check(numbers, store.get_many([records.key(number) for number in numbers]) or [])
        if written > 1.2 * live and (written % (9 * step) == 0 or not disk_bytes):
            disk_bytes.append(_disk_bytes(path))

    figures = _measure_writes(store, records, total_bytes, read)
    figures["disk/live"] = sum(disk_bytes) / len(disk_bytes) / setup.live_bytes
    store.close()
    return figures


def latency(name: str, path: Path, setup: Setup, seconds: float, write_mib_per_s: int) -> Figures:
    """One thread makes 1,000 gets a second while another writes at a steady rate.

    Meanwhile fio reads a file of its own, which shows what the disk does to a reader that needs no GIL.
    """
    records = Records(setup.value_bytes)
    store = open_store(name, path, setup)
    _measure_writes(store, records, PRELOADED_BYTES)
    drop_from_page_cache(path, store)
    first = written = live = PRELOADED_BYTES // setup.value_bytes

    def keep_writing() -> None:
        nonlocal written
        while (elapsed := time.perf_counter() - start) < seconds:
            time.sleep(max(0, (written - first) * setup.value_bytes / MIB / write_mib_per_s - elapsed))
            store.put_many(records.batch(written), written)
            written += records.per_batch

    with ThreadPoolExecutor(1) as pool, tools.fio_beside(path.parent / "fio", setup, seconds) as beside:
        start = time.perf_counter()
        writer = pool.submit(keep_writing)
        source, times_us = random.Random(3), []
        for count in range(int(seconds * GETS_PER_S)):
            time.sleep(max(0, start + count / GETS_PER_S - time.perf_counter()))
            times_us.append(timed_get(store, records, written - 1 - source.randrange(live * 3 // 4)))
        writer.result()
    store.close()
    rate = (written - first) * setup.value_bytes / MIB / seconds
    return {"MiB/s": rate, **tail("get", times_us), **beside}


def index(path: Path, key_counts: list[int], most_seconds: float) -> list[Figures]:
    """Grow one store of tiny values, and at each size time its gets, its misses and its opening."""
    setup, records = Setup(16), Records(16)
    store, written, rows = Fifokv(path, setup), 0, []
    deadline = time.perf_counter() + most_seconds
    for count in key_counts:
        start, first = time.perf_counter(), written
        while written < count and time.perf_counter() < deadline:
            store.put_many(records.batch(written), written)
            written += records.per_batch
        if written == first:
            break
        store.flush()
        row = {"keys": written, "puts/s": (written - first) / (time.perf_counter() - start)}
        store.settle()
        store.close()
        start = time.perf_counter()
        store = Fifokv(path, setup)
        row["open ms"] = (time.perf_counter() - start) * 1e3
        cold_gets(store, path, records, written, 10_000, seed=5)  # Opens the files and fills the cache.
        row |= cold_gets(store, path, records, written, 5000)
        absent = [records.key(number) for number in range(2**40, 2**40 + 50_000)]
        start = time.perf_counter()
        if any(any(store.get_many(absent[at : at + 100])) for at in range(0, len(absent), 100)):
            raise SystemExit("The store found a key that was never put.")
        row["miss µs"] = (time.perf_counter() - start) * 1e6 / len(absent)
        rows.append(row | {"index MiB": _disk_bytes(path / "index") / MIB, "RSS MiB": _peak_rss_mib()})
    store.close()
    return rows


def reopen(path: Path, value_bytes: int, total_bytes: int) -> Figures:
    """Write to 64 tables in turn, as a worker of the join does, then kill the writer and open its store."""
    records = Records(value_bytes)
    firsts = range(0, total_bytes // value_bytes, records.per_batch)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (writer := os.fork()) == 0:
        try:
            store = fifokv.open(path)
            tables = [store.table(str(number), timedelta(days=1)) for number in range(_TABLES)]
            start, cpu = time.perf_counter(), time.process_time()
            for table, first in zip(itertools.cycle(tables), firsts):
                table.put_many(records.batch(first))
            rate = total_bytes / MIB / (time.perf_counter() - start)
            cpu = (time.process_time() - cpu) / (total_bytes / GIB)
            sender.send({"MiB/s": rate, "CPU s/GiB": cpu, "RSS MiB": _peak_rss_mib()})
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    sender.close()
    os.waitpid(writer, 0)
    figures: Figures = receiver.recv()
    start = time.perf_counter()
    with fifokv.open(path) as store:
        figures["open ms"] = (time.perf_counter() - start) * 1e3
        for turn, first in enumerate(firsts):
            last = first + records.per_batch - 1
            records.check([last], [store.table(str(turn % _TABLES)).get(records.key(last))])
    return figures


def many_files(path: Path, files: int) -> Figures:
    """Give each record a file of its own, as a stand-in for terabytes."""
    records = Records(4 * KIB)
    with fifokv.open(path, file_bytes=4 * KIB) as written:
        table = written.table("bench", timedelta(days=1))
        for number in range(files):
            table.put(records.key(number), records.value(number))
    start = time.perf_counter()
    store = Fifokv(path, Setup(4 * KIB))
    figures = {"open ms": (time.perf_counter() - start) * 1e3}
    figures |= cold_gets(store, path, records, files, 3000)
    figures["descriptors"] = len(list(Path("/proc/self/fd").iterdir()))
    store.close()
    return figures


def _measure_writes(
    store: Fifokv | RocksDb,
    records: Records,
    total_bytes: int,
    after_batch: Callable[[int], None] | None = None,
) -> Figures:
    """The time runs until all is durable. CPU and bytes also count the work that is left after that."""
    start, cpu, written = time.perf_counter(), time.process_time(), _bytes_written()
    for first in range(0, total_bytes // records.value_bytes, records.per_batch):
        store.put_many(records.batch(first), first)
        if after_batch:
            after_batch(first + records.per_batch)
    store.flush()
    seconds = time.perf_counter() - start
    store.settle()
    return {
        "MiB/s": total_bytes / MIB / seconds,
        "CPU s/GiB": (time.process_time() - cpu) / (total_bytes / GIB),
        "written/data": (_bytes_written() - written) / total_bytes,
    }


def _disk_bytes(path: Path) -> int:
    total = 0
    for file in path.rglob("*"):
        with suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total


def _bytes_written() -> int:
    """Bytes sent to the disk. A log that is deleted while still in the page cache does not count."""
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["write_bytes"]) - int(counters["cancelled_write_bytes"])


def _peak_rss_mib() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
