"""A whole table in key order, with its files out of the page cache, beside RocksDB."""

import os
import random
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path

import rocksdict
from xxhash import xxh3_64

import fifokv
from benchmarks.features.contest import Contest, Contestant, expect

_SIZES = {"fifokv scan, 1 KiB": (1024, 5000), "fifokv scan, 64 KiB": (64 * 1024, 200)}


def scans(scale: int, folder: Path) -> Iterator[Contest]:
    for name, (value_bytes, count) in _SIZES.items():
        yield _contest(name, value_bytes, count * scale, folder / str(value_bytes))


def _contest(name: str, value_bytes: int, count: int, folder: Path) -> Contest:
    dice = random.Random(count)
    pairs = [(dice.randbytes(16), dice.randbytes(value_bytes)) for _ in range(count)]
    with fifokv.open(folder / "fifokv") as store:
        store.table("scanned", timedelta(days=1)).put_many(pairs)
    database = _open_rocksdb(folder)
    for key, value in pairs:
        database.put(key, value)
    database.flush()
    database.close()
    expected = _digest(sorted(pairs))

    def ours(_: Path) -> int:
        with fifokv.open(folder / "fifokv", read_only=True) as store:
            return _digest(store.table("scanned").scan())

    def theirs(_: Path) -> int:
        database = _open_rocksdb(folder)
        try:
            return _digest(database.items())  # type: ignore[arg-type]
        finally:
            database.close()

    def check(_: Path, digest: int) -> None:
        expect("the digest of the pairs", digest, expected)

    features = {name: Contestant(ours, check, lambda _: _evict(folder))}
    return Contest(count, "RocksDB", Contestant(theirs, check, lambda _: _evict(folder)), features)


def _open_rocksdb(folder: Path) -> rocksdict.Rdict:
    options = rocksdict.Options(raw_mode=True)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    return rocksdict.Rdict(str(folder / "rocksdb"), options)


def _digest(pairs: Iterable[tuple[bytes, bytes]]) -> int:
    digest = xxh3_64()
    for key, value in pairs:
        digest.update(key + value[-8:])
    return digest.intdigest()


def _evict(folder: Path) -> None:
    for path in folder.rglob("*") if hasattr(os, "posix_fadvise") else ():
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


SUITES = {"scans": scans}
