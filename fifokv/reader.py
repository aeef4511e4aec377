"""Turns entries into values: one read for a record, or for a run of neighbours, then the checksum."""

import errno
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

from fifokv import aio, record, sst
from fifokv.catalog import Folder
from fifokv.disk import Handle
from fifokv.errors import Damaged, from_os_error
from fifokv.kinds import PLAIN, TOMBSTONE, decompress
from fifokv.log import Log
from fifokv.record import ENTRY, HEAD_BYTES
from fifokv.sst import FileId

_GAP_BYTES = 16 * 2**10
"""Reading through a gap this small is cheaper than a second read."""
_RUN_BYTES = 2**20
_LULL_S = 0.05

_Wanted = tuple[int, int, int, int, int, bytes, bytes]
"""A record's file, start, end and kind, its place in the answer, its entry and its key."""
_Run = list[_Wanted]
_Values = list[bytes | None]


class Reader:
    def __init__(self, folder: Folder, max_open_files: int, *, read_only: bool) -> None:
        self._read_only = read_only
        self._folder = folder
        self._max_open_files = max_open_files
        self._data = str(folder.data)
        self._opened: OrderedDict[int, tuple[FileId, Handle]] = OrderedDict()
        """By salt, in the order of opening."""
        self._oldest_seen: dict[int, int] = {}
        self._lock = threading.Lock()
        self._lull_at = 0.0

    def has_gets(self) -> bool:
        """Whether single values are being read. Whoever reads in batches cares less for each one's delay."""
        return time.monotonic() < self._lull_at

    def note_get(self) -> None:
        self._lull_at = time.monotonic() + _LULL_S

    def values(self, log: Log, keys: Sequence[bytes], entries: Sequence[bytes | None]) -> _Values:
        """The value of each entry that is live."""
        horizon_ms = log.horizon_ms()
        wanted: list[_Wanted] = []
        for at, entry in enumerate(entries):
            if entry:
                number, offset, value_size, key_size, kind, time_ms, _ = ENTRY.unpack(entry)
                if time_ms >= horizon_ms and kind != TOMBSTONE:
                    end = offset + HEAD_BYTES + key_size + value_size
                    wanted.append((number, offset, end, kind, at, entry, keys[at]))
        values: _Values = [None] * len(keys)
        runs = _runs(wanted)
        for first in range(0, len(runs), aio.DEPTH):  # A few at a time, as each keeps its file open.
            self._read(log, runs[first : first + aio.DEPTH], values)
        log.check()  # If it was closed meanwhile, keys that it holds may look absent.
        return values

    def forget(self, file: FileId) -> None:
        """Close a file, so that removing it frees its space."""
        with self._lock:
            opened = self._opened.pop(file.salt, None)
        del opened  # Outside the lock: the last close of a large file takes a while.

    def close(self) -> None:
        with self._lock:
            self._opened.clear()

    def _read(self, log: Log, runs: list[_Run], values: _Values) -> None:
        on_disk, reads = [], []
        try:
            for run in runs:
                number, start, end = run[0][0], run[0][1], run[-1][2]
                if recent := log.recent_file(number):
                    file, handle = recent.id, recent.handle
                    if not recent.is_on_disk(end):
                        self._unpack(log, file, run, recent.read(start, end - start), values)
                        continue
                elif opened := self._open(log, number):
                    file, handle = opened
                else:
                    continue
                on_disk.append((file, run))
                reads.append((handle, start, end - start))
            results = self._folder.disk.read_many(reads)
            for file, run in on_disk:
                self._unpack(log, file, run, next(results), values)
        except OSError as error:
            raise Damaged(self._folder.path(file), f"it cannot be read ({error.strerror})") from error

    def footer(self, log: Log, number: int) -> dict[bytes, bytes]:
        """The last entry of each key in an indexed file, or none if it has expired."""
        if (opened := self._open(log, number)) is None:
            return {}
        (file, handle), path = opened, self._folder.path(opened[0])
        try:
            header = sst.read_header(handle, path, file.salt)
            if not header.sealed:
                raise Damaged(path, "its header is gone")
            return sst.read_footer(handle, path, file.salt, header)
        except OSError as error:
            raise Damaged(path, f"it cannot be read ({error.strerror})") from error
        except Damaged:
            if self._has_expired(log, file):
                return {}  # The file is being freed.
            raise

    def _unpack(self, log: Log, file: FileId, run: _Run, data: memoryview, values: _Values) -> None:
        first = run[0][1]
        for _, start, end, kind, at, entry, key in run:
            stored = record.stored_value(data[start - first : end - first], entry, key, file.salt)
            if stored is None:
                if len(data) < end - first and self._has_expired(log, file):
                    continue  # The file is being freed.
                raise Damaged(self._folder.path(file), f"the record at byte {start} fails its checksum")
            values[at] = stored.tobytes() if kind == PLAIN else decompress(stored, kind)

    def _open(self, log: Log, number: int) -> tuple[FileId, Handle] | None:
        """None if the file has expired."""
        if (summary := log.indexed.get(number)) is None:
            return None
        if (opened := self._opened.get(summary.salt)) is not None:
            return opened
        file = FileId(log.settings.id, number, summary.salt)
        try:
            # To join a Path takes longer than to open it.
            opened = file, self._folder.disk.open(f"{self._data}/{file.name}", "read", direct=True)
        except FileNotFoundError:
            if self._has_expired(log, file):
                return None
            raise Damaged(self._folder.path(file), "it is missing") from None
        except OSError as error:
            if error.errno != errno.EMFILE or not self._opened:
                raise from_os_error(self._folder.path(file), error) from error
            # The rest of the process needs the descriptors more.
            self._max_open_files = max(len(self._opened) // 2, 1)
            self.close()
            return self._open(log, number)
        with self._lock:
            if len(self._opened) >= self._max_open_files:
                self._opened.popitem(last=False)
            if number in log.indexed:
                self._opened[file.salt] = opened
        return opened

    def _has_expired(self, log: Log, file: FileId) -> bool:
        if not log.holds(file.number):
            return True
        if self._read_only and file.number >= self._oldest_seen.get(file.table, 0):
            # Another process expires files, oldest first.
            files = self._folder.files().get(file.table)
            self._oldest_seen[file.table] = files[0].number if files else log.last_number + 1
        return file.number < self._oldest_seen.get(file.table, 0)


def _runs(wanted: list[_Wanted]) -> list[_Run]:
    runs: list[_Run] = []
    run_file = run_start = run_end = -1
    for item in sorted(wanted):
        number, start, end = item[:3]
        if number != run_file or start - run_end > _GAP_BYTES or end - run_start > _RUN_BYTES:
            runs.append([])
            run_file, run_start = number, start
        runs[-1].append(item)
        run_end = end
    return runs
