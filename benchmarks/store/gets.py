"""Times single gets, and the plain reads that show how much of that is the disk's."""

import mmap
import os
import random
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.store.data import Records
from benchmarks.store.stores import Fifokv, RocksDb

Figures = dict[str, float]


def cold_gets(
    store: Fifokv | RocksDb, path: Path, records: Records, count: int, gets: int, seed: int = 4
) -> Figures:
    """After each get comes a direct read of as many bytes, from a random place in the store's own files."""
    drop_from_page_cache(path, store)
    source = random.Random(seed)
    files = sorted(path.glob(store.value_files))
    places = source.choices(files, [file.stat().st_size for file in files], k=gets)
    # A value does not start at a page's start, so it mostly reaches into one more.
    memory = mmap.mmap(-1, (records.value_bytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE)
    gets_us, reads_us = [], []
    for number, file in zip(source.sample(range(count), min(gets, count)), places, strict=False):
        gets_us.append(timed_get(store, records, number))
        reads_us.append(_timed_read(file, memory, source))
    return percentiles("get", gets_us) | percentiles("plain", reads_us)


def timed_get(store: Fifokv | RocksDb, records: Records, number: int) -> float:
    key = records.key(number)
    start = time.perf_counter()
    value = store.get(key)
    elapsed = time.perf_counter() - start
    records.check([number], [value])
    return elapsed * 1e6


def _timed_read(file: Path, memory: mmap.mmap, source: random.Random) -> float:
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)
    try:
        page = source.randint(0, max(0, os.fstat(descriptor).st_size - len(memory)) // mmap.PAGESIZE)
        start = time.perf_counter()
        os.preadv(descriptor, [memory], page * mmap.PAGESIZE)
        return (time.perf_counter() - start) * 1e6
    finally:
        os.close(descriptor)


def percentiles(name: str, times_us: list[float]) -> Figures:
    return {f"{name} p{percent} µs": _percentile(times_us, percent) for percent in (50, 99)}


def tail(name: str, times_us: list[float]) -> Figures:
    return percentiles(name, times_us) | {
        f"{name} % over 2 ms": 100 * sum(time_us > 2000 for time_us in times_us) / len(times_us),
        f"{name} max µs": max(times_us),
    }


def _percentile(numbers: list[float], percent: float) -> float:
    return sorted(numbers)[int(len(numbers) * percent / 100)]


def drop_from_page_cache(path: Path, store: Fifokv | RocksDb) -> None:
    for file in path.glob(store.value_files):
        with suppress(FileNotFoundError), file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
