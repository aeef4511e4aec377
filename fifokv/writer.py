"""The write path: find room for a batch, append it, and decide when a file is finished."""

import errno
import os
import threading
from collections.abc import Iterable
from contextlib import suppress

from fifokv import record, sst
from fifokv.batch import Batch
from fifokv.catalog import Folder
from fifokv.disk import PAGE, whole_pages
from fifokv.errors import CLOSED, Error, Full, from_os_error
from fifokv.flusher import Flusher
from fifokv.log import Log
from fifokv.open_file import OpenFile
from fifokv.options import Options

# Opening after a kill reads every unsealed file, and their keys are all in memory. These bound both.
_OPEN_BYTES = 2**30
_OPEN_KEY_WEIGHT = 24 * 2**20
_OPEN_FILES = 256
_KEY_OVERHEAD = 180
"""What Python needs for a key and its entry, beyond the key's bytes."""
_FINISHED_FILES = 32
_FILE_KEYS = 2**15
"""Sorting more keys than this at a seal outgrows the CPU's cache, and holds the GIL too long."""
_FILES_PER_TTL = 16
"""A file goes with its newest record, so this keeps expired records to a 16th of a table."""
_SMALL_FILE_BYTES = 2**20


def is_old(log: Log, file: OpenFile) -> bool:
    """Whether an open file spans its share of the table's TTL."""
    clock_ms = log.clock_ms()
    if clock_ms is None:
        return False
    if file.opened_at_ms is None:
        file.opened_at_ms = clock_ms
    share = 2 if file.size < _SMALL_FILE_BYTES else _FILES_PER_TTL
    return clock_ms - file.opened_at_ms > log.settings.ttl_ms // share


class Turns:
    """A lock that a tight loop of puts cannot keep from a thread that waits for it."""

    def __init__(self) -> None:
        self._queue = threading.Lock()
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._queue:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Writer:
    """Every method but `wait_for_index` and `is_behind` needs the caller to hold `turn`."""

    def __init__(self, folder: Folder, options: Options, flusher: Flusher, disk_bytes: int) -> None:
        self.turn = Turns()
        self.disk_bytes = disk_bytes
        self.open_logs: dict[Log, OpenFile] = {}
        self.finished: set[OpenFile] = set()
        """Files that wait to be sealed and indexed."""
        self.index_trouble: Full | None = None
        self.closed = False
        self._folder = folder
        self._options = options
        self._flusher = flusher
        self._open_bytes = 0
        self._open_key_weight = 0

    def append(self, log: Log, batch: Batch) -> None:
        """A batch goes into one file, so that room for all of it is certain before any is written."""
        flusher = self._flusher
        flusher.check()
        if log.gone or self.closed:
            raise Error(log.gone or CLOSED)
        count = len(batch.keys)
        record_bytes = count * record.HEAD_BYTES + batch.key_bytes + batch.value_bytes
        footer_bytes = count * record.ENTRY.size + batch.key_bytes
        file = self._file_with_room(log, record_bytes + footer_bytes)
        entries, pieces = record.encode(batch, file.id.number, file.id.salt, file.end)
        try:
            flusher.append(file, pieces)
            file.newest_ms = max(file.newest_ms, max(batch.times_ms))
            file.entries.update(zip(batch.keys, entries, strict=True))
            file.footer_bytes += footer_bytes
            self._resize(file)
            key_weight = count * _KEY_OVERHEAD + batch.key_bytes
            file.key_weight += key_weight
            self._open_key_weight += key_weight
            self._finish_due_files(log, file)
        except BaseException as error:
            # Even Ctrl-C: records after half of one would be lost to recovery.
            flusher.fail(error)
            raise

    def finish(self, log: Log) -> None:
        if file := self.open_logs.pop(log, None):
            # Overwritten keys take no room in the footer, so only now is the size exact.
            file.footer_bytes = len(file.entries) * record.ENTRY.size + sum(map(len, file.entries))
            self._resize(file)
            self._open_bytes -= file.size
            self._open_key_weight -= file.key_weight
            self.finished.add(file)
            self._flusher.ask_sync(file, finish=True)  # Last: other threads may now index it at once.

    def ask_sync(self, logs: Iterable[Log]) -> list[tuple[OpenFile, int]]:
        """Start to make these tables durable. Returns how far each of their files must get."""
        self._flusher.check()
        files = [file for log in logs for file in log.recent if isinstance(file, OpenFile)]
        return [(file, self._flusher.ask_sync(file)) for file in files]

    def wait_for_index(self) -> None:
        """Hold back a writer that has outrun sealing and indexing."""
        if self.finished and self.is_behind():
            self._flusher.wait_until(lambda: self.index_trouble or not self.is_behind())
            if self.index_trouble and self.is_behind():
                raise Full(str(self.index_trouble))

    def is_behind(self) -> bool:
        files = list(self.finished)
        return len(files) > 1 and (
            len(files) > _FINISHED_FILES
            or sum(file.key_weight for file in files) > _OPEN_KEY_WEIGHT
            or sum(file.size for file in files if not file.sealed) > _OPEN_BYTES // 2
        )

    def _resize(self, file: OpenFile) -> None:
        growth = whole_pages(file.end) + whole_pages(file.footer_bytes) - file.size
        file.size += growth
        self.disk_bytes += growth
        self._open_bytes += growth

    def _finish_due_files(self, log: Log, file: OpenFile) -> None:
        # Within a tick a fast table can outgrow its share of the TTL, so a large file's age counts here too.
        is_large = file.size >= self._options.file_bytes // 16
        if (
            file.size >= self._options.file_bytes
            or len(file.entries) >= _FILE_KEYS
            or (is_large and is_old(log, file))
        ):
            self.finish(log)
        files = self.open_logs
        if self._open_key_weight > _OPEN_KEY_WEIGHT:
            self.finish(max(files, key=lambda other: files[other].key_weight))
        if self._open_bytes > _OPEN_BYTES or len(files) > _OPEN_FILES:
            self.finish(max(files, key=lambda other: files[other].size))

    def _file_with_room(self, log: Log, batch_bytes: int) -> OpenFile:
        file = self.open_logs.get(log)
        growth = batch_bytes + 2 * PAGE + (0 if file else sst.RECORDS_START)  # Records and footer are padded.
        limit = self._options.max_bytes
        if limit is not None and self.disk_bytes + growth > limit:
            raise Full(
                f"{self._folder.root} holds {self.disk_bytes:,} bytes, and {growth:,} more would pass its "
                f"limit of {limit:,}. Raise the limit, shorten the TTL, or wait for records to expire."
            )
        try:
            if file is None:
                return self._create(log, growth)
            if file.size + growth > file.allocated:
                self._allocate(log, file, file.size + growth)
        except OSError as error:
            raise from_os_error(self._folder.root, error) from error
        return file

    def _create(self, log: Log, size: int) -> OpenFile:
        file_id = sst.FileId(log.settings.id, log.last_number + 1, int.from_bytes(os.urandom(8)) or 1)
        disk, path = self._folder.disk, self._folder.path(file_id)
        try:
            file = OpenFile(
                file_id, disk.open(path, "create", direct=True), self._flusher.pool, self._flusher.lock
            )
            self._allocate(log, file, size)
        except OSError:
            with suppress(OSError):
                disk.remove(path)
            raise
        file.opened_at_ms = log.clock_ms()
        log.add_recent(file)
        self.open_logs[log] = file
        return file

    def _allocate(self, log: Log, file: OpenFile, needed: int) -> None:
        """Claim blocks now, so that a full disk refuses this put instead of failing a later write."""
        # In large steps, as each waits for the file's writes, but small beside the table.
        table_bytes, _ = log.usage()
        step = max(table_bytes // 64, min(table_bytes + needed, 8 * 2**20))
        ahead = min(needed + step, self._options.file_bytes + 4 * PAGE)
        most = file.allocated + self._folder.disk.usable_bytes(self._folder.data)
        if needed > most:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        # Near the disk's end, take no room that another table may need.
        size = whole_pages(ahead if needed < ahead < most - 4 * step else needed)
        file.handle.allocate(file.allocated, size - file.allocated)
        file.allocated = size
