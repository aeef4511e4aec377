"""The contestants behind one interface, with their settings.

Each keeps a put through a kill (so RocksDB has its WAL on), checksums what it stores, and gets 128 MiB for
write buffers and cache.
"""

import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal

import rocksdict

import fifokv
from benchmarks.store.data import KIB, MIB

ROCKSDB = ("leveled", "fifo", "blobdb")
WRITE_BUFFER_BYTES = 48 * MIB
CACHE_BYTES = 32 * MIB
_EVERYTHING = 2**42


@dataclass(frozen=True)
class Setup:
    value_bytes: int
    live_bytes: int = _EVERYTHING
    """Older records may expire."""
    compression: Literal["lz4"] | None = None


class Fifokv:
    value_files = "data/*.sst"

    def __init__(self, path: Path, setup: Setup) -> None:
        self._store = fifokv.open(path)
        # The clock counts records, so that the same ones are live whatever the speed.
        ttl = timedelta(milliseconds=setup.live_bytes // setup.value_bytes)
        self._table = self._store.table("bench", ttl, own_clock=True, compression=setup.compression)
        self.get, self.get_many = self._table.get, self._table.get_many
        self.flush, self.close = self._table.flush, self._store.close

    def put_many(self, items: list[tuple[bytes, bytes]], first: int) -> None:
        self._table.set_clock(first)
        self._table.put_many(items)

    def settle(self) -> None:
        """Wait for work that the writes left behind."""
        self._table.expire()
        _wait_until_idle()


class RocksDb:
    def __init__(self, path: Path, setup: Setup, style: str) -> None:
        self.value_files = "*.blob" if style == "blobdb" else "*.sst"
        self._db = rocksdict.Rdict(str(path), _rocksdb_options(setup, style))
        self.get = self.get_many = self._db.get
        self.flush, self.close = self._db.flush, self._db.close

    def put_many(self, items: list[tuple[bytes, bytes]], first: int) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        for key, value in items:
            put(key, value)
        self._db.write(batch)

    def settle(self) -> None:
        while self._db.property_int_value("rocksdb.num-running-compactions"):
            _wait_until_idle()


def open_store(name: str, path: Path, setup: Setup) -> Fifokv | RocksDb:
    return Fifokv(path, setup) if name == "fifokv" else RocksDb(path, setup, name)


def _wait_until_idle() -> None:
    before = -1.0
    while (now := time.process_time()) - before > 0.005:
        before = now
        time.sleep(0.05)


def _rocksdb_options(setup: Setup, style: str) -> rocksdict.Options:
    """After the RocksDB wiki's pages on basic tuning, FIFO compaction and BlobDB."""
    compression = (
        rocksdict.DBCompressionType.lz4() if setup.compression else rocksdict.DBCompressionType.none()
    )
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(rocksdict.Cache(CACHE_BYTES))
    blocks.set_block_size(4 * KIB if style == "blobdb" else 16 * KIB)
    if style != "fifo-unfiltered":
        blocks.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(compression)
    options.set_write_buffer_size(WRITE_BUFFER_BYTES)
    options.set_max_write_buffer_number(2)
    options.set_max_background_jobs(4)
    options.set_max_open_files(-1)
    options.set_use_direct_io_for_flush_and_compaction(True)
    if style.startswith("fifo"):
        fifo = rocksdict.FifoCompactOptions()
        fifo.max_table_files_size = setup.live_bytes + setup.live_bytes // 16 + 2 * WRITE_BUFFER_BYTES
        options.set_compaction_style(rocksdict.DBCompactionStyle.fifo())
        options.set_fifo_compaction_options(fifo)
    else:
        options.set_level_compaction_dynamic_level_bytes(True)
    if style == "blobdb":
        options.set_enable_blob_files(True)
        options.set_min_blob_size(0)
        options.set_blob_file_size(WRITE_BUFFER_BYTES)
        options.set_blob_compression_type(compression)
        options.set_compression_type(rocksdict.DBCompressionType.none())
    return options
