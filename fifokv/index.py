"""The RocksDB database that holds the index of every table. It has no log: the SST files rebuild it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import rocksdict

from fifokv.errors import CLOSED, Damaged, Error, Full, disk_full

_VERSION_KEY = b"\xffversion"
_VERSION = b"1"
_MEMTABLE_BYTES = 4 * 2**20
_MEMTABLES_PER_FILE = 4
_DAMAGE_NOTE = "DAMAGED"
_RETRY_S = 0.005
_STUCK_S = 2.0
OPEN_FILES = 256


def _options(cache_bytes: int, read_only: bool) -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_bloom_filter(12, False)
    # Filters and block indexes live in the cache, in parts, so that memory does not grow with the keys.
    blocks.set_block_cache(rocksdict.Cache(cache_bytes))
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    blocks.set_pin_top_level_index_and_filter(True)
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(not read_only)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    # Inserts hold the GIL, and take half the time in a memtable that is small enough for the CPU's cache.
    options.set_write_buffer_size(_MEMTABLE_BYTES)
    options.set_min_write_buffer_number_to_merge(_MEMTABLES_PER_FILE)
    options.set_max_write_buffer_number(2 * _MEMTABLES_PER_FILE)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_level_compaction_dynamic_level_bytes(True)
    options.set_level_zero_file_num_compaction_trigger(8)
    options.set_max_bytes_for_level_base(128 * 2**20)
    # Deep levels get large files, so that all can stay open: to open one costs more than a whole get.
    options.set_target_file_size_base(32 * 2**20)
    options.set_target_file_size_multiplier(4)
    options.set_table_cache_num_shard_bits(0)
    # A reader opens every file at once, before the writer's compactions delete any.
    options.set_max_open_files(-1 if read_only else OPEN_FILES)
    options.set_max_file_opening_threads(1)
    options.set_skip_stats_update_on_db_open(True)
    options.set_stats_dump_period_sec(0)
    options.set_stats_persist_period_sec(0)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**20)
    options.set_max_manifest_file_size(16 * 2**20)
    options.set_manifest_preallocation_size(2**16)
    return options


class Index:
    def __init__(self, path: Path, cache_bytes: int, *, read_only: bool = False) -> None:
        """Raises Damaged if what is there cannot be used."""
        self.path = path
        self.read_only = read_only
        self._writing = rocksdict.WriteOptions()
        self._writing.disable_wal = True  # type: ignore[assignment, method-assign]
        # RocksDB would wait for its compactions with the GIL held, and so stop every thread.
        self._writing.no_slowdown = True
        self._closed = False
        if (path / _DAMAGE_NOTE).exists():
            raise Damaged(path, "a lookup found a bad block")
        options = _options(cache_bytes, read_only)
        access = rocksdict.AccessType.read_only(False) if read_only else rocksdict.AccessType.read_write()
        with self._translated():
            self._db = rocksdict.Rdict(str(path), options, {"default": options}, access)
        try:
            self._check_version()
        except Error:
            self.close()
            raise

    @classmethod
    def fresh(cls, path: Path, cache_bytes: int) -> Index:
        shutil.rmtree(path, ignore_errors=True)
        return cls(path, cache_bytes)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        try:
            # A single get keeps the GIL, which is cheaper than to win it back.
            return [self._db.get(keys[0])] if len(keys) == 1 else self._db.get(keys)  # type: ignore[arg-type, return-value]
        except Exception as error:
            raise self._explain(error) from error

    def items(self, prefix: bytes, start: bytes = b"", limit: int = -1) -> dict[bytes, bytes]:
        """What is stored under a prefix from `start` on, by the rest of its key."""
        found: dict[bytes, bytes] = {}
        with self._translated():
            cursor = self._db.iter()
            try:
                cursor.seek(prefix + start)
                while len(found) != limit and cursor.valid() and (key := cursor.key()).startswith(prefix):
                    found[key[len(prefix) :]] = cursor.value()
                    cursor.next()
                cursor.status()
            finally:
                del cursor  # A traceback that kept it would keep the database locked.
        return found

    def write(
        self,
        keys: Sequence[bytes] = (),
        values: Sequence[bytes] = (),
        drop_ranges: Sequence[tuple[bytes, bytes]] = (),
        *,
        prefix: bytes = b"",
    ) -> None:
        stuck_at = time.monotonic() + _STUCK_S
        while True:
            batch = rocksdict.WriteBatch(raw_mode=True)  # Even a refused write uses it up.
            for start, stop in drop_ranges:
                batch.delete_range(start, stop)
            put = batch.put
            for key, value in zip(keys, values, strict=True):
                put(prefix + key, value)
            if self._offer(batch):
                break
            # Any other failure of a compaction fails the write too.
            if time.monotonic() > stuck_at and self._db.property_int_value("rocksdb.background-errors"):
                raise disk_full(self.path)
            time.sleep(_RETRY_S)
        if drop_ranges:
            with suppress(Full):
                self.save()  # RocksDB ignores the Bloom filter of a memtable that holds a range deletion.

    def save(self) -> None:
        """Start to store what is in memory, so that the next opening has less to read again."""
        with self._translated():
            self._db.flush(False)

    def close(self) -> None:
        self._closed = True
        with suppress(Exception):  # What could not be saved is read from the files next time.
            while True:
                try:
                    return self._db.close()
                except RuntimeError:  # Another thread is in the middle of a lookup.
                    time.sleep(_RETRY_S)

    def _offer(self, batch: rocksdict.WriteBatch) -> bool:
        """Write, unless compactions have fallen behind."""
        try:
            self._db.write(batch, self._writing)
        except Exception as error:
            if "Write stall" not in str(error):
                raise self._explain(error) from error
            return False
        return True

    def _check_version(self) -> None:
        [version] = self.get_many([_VERSION_KEY])
        if version is None and not self.read_only:
            self.write([_VERSION_KEY], [_VERSION])
        elif version not in (None, _VERSION):
            raise Damaged(self.path, "it has another format version")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> Error:
        """rocksdict raises plain exceptions, with RocksDB's status as their text."""
        text = str(error)
        if "No space left" in text or "quota exceeded" in text:
            return disk_full(self.path)
        if self._closed:
            return Error(CLOSED)
        if "Too many open files" in text:  # No damage, so nothing may be thrown away for it.
            return Error(f"Cannot use {self.path}: Too many open files. Raise the limit, as with ulimit -n.")
        if text.startswith("Corruption") and not self.read_only:
            with suppress(OSError):
                (self.path / _DAMAGE_NOTE).write_text(text)  # The next opening rebuilds the index.
        return Damaged(self.path, text)
