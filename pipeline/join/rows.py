"""The small facts of a worker's partitions, as ordered rows in one RocksDB.

    key = partition u32 | kind u8 | time u64 | ...

Each kind leads with a time, or with the start of a time bucket, so old rows go in one range deletion.
"""

import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import rocksdict

from pipeline.join.clock import NEVER

_HEAD = struct.Struct(">IcQ")
_PARTITION = struct.Struct(">I")
_BIAS = 2**62  # keeps times before 1970 in order
_STAMP = struct.Struct(">QQ")
_MIB = 2**20
_DELETE_EVERY_S = 10.0

Row = tuple[bytes, bytes]
Stamp = tuple[int, int]  # a record's time and offset


class RowsFailed(Exception):
    """RocksDB cannot go on, as on a full disk, until it is opened again."""


class RowsDamaged(RowsFailed):
    """The rows cannot be trusted, and must be refilled from the logs."""


def pack_stamp(time_ms: int, offset: int) -> bytes:
    return _STAMP.pack(time_ms + _BIAS, offset)


def unpack_stamp(data: bytes) -> Stamp:
    """Reads the stamp that `data` ends with."""
    biased_ms, offset = _STAMP.unpack_from(data, len(data) - _STAMP.size)
    return biased_ms - _BIAS, offset


def unpack_stamps(data: bytes) -> list[Stamp]:
    return [(biased_ms - _BIAS, offset) for biased_ms, offset in _STAMP.iter_unpack(data)]


class _translated:
    """rocksdict raises plain Exception, with RocksDB's status as its text."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if type(error) is Exception:
            is_damage = "Corruption" in str(error) or "No such file" in str(error)
            raise (RowsDamaged if is_damage else RowsFailed)(error) from error


class RowStore:
    """Writes go through RocksDB's log, so whatever survives a crash is a prefix of them."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        """With `read_only`, it has the rows of this moment, even while a worker writes them."""
        table = rocksdict.BlockBasedOptions()
        table.set_bloom_filter(10, False)
        table.set_block_cache(rocksdict.Cache(32 * _MIB))
        table.set_cache_index_and_filter_blocks(True)
        table.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
        table.set_partition_filters(True)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_size(16 * _MIB)
        options.set_memtable_prefix_bloom_ratio(0.05)
        options.set_memtable_whole_key_filtering(True)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        # A reader opens every file at once, before the worker's compactions delete any.
        options.set_max_open_files(-1 if read_only else 128)
        options.set_max_file_opening_threads(1)
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(_MIB)
        options.set_max_manifest_file_size(16 * _MIB)
        options.create_if_missing(not read_only)
        access = rocksdict.AccessType.read_only(False) if read_only else rocksdict.AccessType.read_write()
        with _translated():
            self._db = rocksdict.Rdict(str(path), options, {"default": options}, access)
        self._useless: list[tuple[bytes, bytes]] = []
        self._deleted_s = time.monotonic()

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with _translated():
            return cast("list[bytes | None]", self._db.get(keys))  # type: ignore[arg-type]

    def scan(self, start: bytes, end: bytes) -> Iterator[Row]:
        return self.scan_each([(start, end)])

    def scan_each(self, ranges: Iterable[tuple[bytes, bytes]]) -> Iterator[Row]:
        """With one cursor, as making one costs more than a short scan."""
        cursor = self._db.iter()
        for start, end in ranges:
            cursor.seek(start)
            while cursor.valid():
                if (key := cursor.key()) >= end:
                    break
                yield key, cursor.value()
                cursor.next()
            else:
                with _translated():
                    cursor.status()

    def write(self, rows: Sequence[Row]) -> None:
        if rows:
            batch = rocksdict.WriteBatch(raw_mode=True)
            put = batch.put
            for key, value in rows:
                put(key, value)
            with _translated():
                self._db.write(batch)
        if self._useless and time.monotonic() > self._deleted_s + _DELETE_EVERY_S:
            self._delete_useless()

    def forget(self, start: bytes, end: bytes) -> None:
        """Deletes a range that nothing will read or write again, now or soon."""
        self._useless.append((start, end))
        self.write([])

    def drop(self, partition: int) -> None:
        start, end = _PARTITION.pack(partition), _PARTITION.pack(partition + 1)
        self._useless = [deletion for deletion in self._useless if not deletion[0].startswith(start)]
        if any(self.scan(start, end)):
            self._useless.append((start, end))
            self._delete_useless()

    def close(self) -> None:
        with _translated():
            self._db.close()

    def _delete_useless(self) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for start, end in self._useless:
            batch.delete_range(start, end)
        with _translated():
            self._db.write(batch)
            # RocksDB skips the Bloom filter of a memtable that holds a range deletion.
            self._db.flush(wait=False)
        self._useless, self._deleted_s = [], time.monotonic()


class Kind:
    """The rows of one kind in one partition."""

    def __init__(self, store: RowStore, partition: int, tag: bytes, bucket_ms: int) -> None:
        self._store, self._partition, self._tag, self._bucket_ms = store, partition, tag, bucket_ms
        self._dropped_before_ms = NEVER

    def at(self, time_ms: int) -> bytes:
        return _HEAD.pack(self._partition, self._tag, time_ms + _BIAS)

    def bucket(self, time_ms: int) -> bytes:
        return self.at(time_ms - time_ms % self._bucket_ms)

    def buckets(self, from_ms: int, through_ms: int) -> list[bytes]:
        starts = range(from_ms - from_ms % self._bucket_ms, through_ms + 1, self._bucket_ms)
        return [self.at(start_ms) for start_ms in starts]

    def lookup(self, keys: Sequence[bytes], from_ms: int, through_ms: int) -> dict[bytes, bytes]:
        """For each key that has rows in the buckets of this time range, their values end to end."""
        found: dict[bytes, bytes] = {}
        for bucket in self.buckets(from_ms, through_ms):
            values = self._store.get([bucket + key for key in keys])
            if any(values):
                found |= {k: found.get(k, b"") + v for k, v in zip(keys, values, strict=True) if v}
        return found

    def lookup_near(
        self, keys: Sequence[bytes], times_ms: Sequence[int], before_ms: int, after_ms: int
    ) -> dict[bytes, bytes]:
        """As `lookup`, around each key's own time. It may find more than was asked for."""
        if not keys:
            return {}
        if max(times_ms) - min(times_ms) <= self._bucket_ms:
            return self.lookup(list(dict.fromkeys(keys)), min(times_ms) - before_ms, max(times_ms) + after_ms)
        groups: dict[int, list[tuple[bytes, int]]] = {}
        for key, time_ms in zip(keys, times_ms, strict=True):
            groups.setdefault(time_ms // self._bucket_ms, []).append((key, time_ms))
        found: dict[bytes, bytes] = {}
        for group in groups.values():
            near = self.lookup_near([key for key, _ in group], [ms for _, ms in group], before_ms, after_ms)
            found |= {key: found.get(key, b"") + value for key, value in near.items()}
        return found

    def note(self, sightings: Sequence[tuple[bytes, Stamp]]) -> list[Row]:
        """The rows that add each stamp to those already listed under its key."""
        keys = [self.bucket(stamp[0]) + key for key, stamp in sightings]
        rows = {key: value or b"" for key, value in zip(keys, self._store.get(keys), strict=True)}
        for key, (_, stamp) in zip(keys, sightings, strict=True):
            if stamp not in unpack_stamps(rows[key]):
                rows[key] += pack_stamp(*stamp)
        return list(rows.items())

    def is_empty(self) -> bool:
        return next(self._store.scan(self.at(NEVER), self.at(-NEVER)), None) is None

    def drop_before(self, time_ms: int) -> None:
        time_ms -= time_ms % self._bucket_ms
        if time_ms > self._dropped_before_ms:
            self._store.forget(self.at(self._dropped_before_ms), self.at(time_ms))
            self._dropped_before_ms = time_ms


class Queue(Kind):
    """Rows that come due in the order of their stamps."""

    def __init__(self, store: RowStore, partition: int, tag: bytes, bucket_ms: int) -> None:
        super().__init__(store, partition, tag, bucket_ms)
        self._prefix = self.at(0)[:-8]
        self._earliest: Stamp = (NEVER, 0)  # no row is below this, which spares most scans

    def rows(self, entries: Sequence[tuple[Stamp, bytes]]) -> list[Row]:
        if entries:
            self._earliest = min(self._earliest, min(entries)[0])
        prefix, pack = self._prefix, _STAMP.pack
        return [(prefix + pack(time_ms + _BIAS, offset), value) for (time_ms, offset), value in entries]

    def take(self, start: Stamp, end: Stamp, limit: int) -> tuple[list[tuple[Stamp, bytes]], Stamp]:
        """Up to `limit` rows from `start` and below `end` that no call took before, and where they end."""
        start = max(start, self._earliest)
        if start >= end:
            return [], end
        taken: list[tuple[Stamp, bytes]] = []
        self._earliest = (-NEVER, 0)
        for key, value in self._store.scan(self._prefix + pack_stamp(*start), self.at(-NEVER)):
            stamp = unpack_stamp(key)
            if stamp >= end or len(taken) == limit:
                self._earliest = stamp
                break
            taken.append((stamp, value))
        return taken, min(end, self._earliest)
