"""Turns entries into values: one read for a record, or for a run of neighbours, then the checksum."""

import threading
from collections.abc import Sequence

from fifokv import record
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

_Wanted = tuple[int, int, int, int, int]
"""A record's file, start, end and kind, and its place in the answer."""


class Reader:
    def __init__(self, folder: Folder, max_open_files: int) -> None:
        self._folder = folder
        self._max_open_files = max_open_files
        self._handles: dict[FileId, Handle] = {}
        self._lock = threading.Lock()

    def values(self, log: Log, keys: Sequence[bytes], entries: Sequence[bytes | None]) -> list[bytes | None]:
        """The value of each entry that is live."""
        horizon_ms = log.horizon_ms()
        wanted: list[_Wanted] = []
        for at, entry in enumerate(entries):
            if entry:
                number, offset, value_size, key_size, kind, time_ms, _ = ENTRY.unpack(entry)
                if time_ms >= horizon_ms and kind != TOMBSTONE:
                    wanted.append((number, offset, offset + HEAD_BYTES + key_size + value_size, kind, at))
        values: list[bytes | None] = [None] * len(keys)
        for run in _runs(wanted):
            number, first = run[0][:2]
            if (found := self._read(log, number, first, run[-1][2] - first)) is None:
                continue
            file, data = found
            for _, start, end, kind, at in run:
                entry = entries[at] or b""
                stored = record.stored_value(data[start - first : end - first], entry, keys[at], file.salt)
                if stored is None:
                    raise Damaged(self._folder.path(file), f"the record at byte {start} fails its checksum")
                values[at] = stored.tobytes() if kind == PLAIN else decompress(stored, kind)
        return values

    def forget(self, file: FileId) -> None:
        """Close a file, so that removing it frees its space."""
        with self._lock:
            handle = self._handles.pop(file, None)
        del handle  # Outside the lock: the last close of a large file takes a while.

    def close(self) -> None:
        self._handles = {}

    def _read(self, log: Log, number: int, offset: int, size: int) -> tuple[FileId, memoryview] | None:
        """None if the file has expired."""
        for recent in log.recent:
            if recent.id.number == number:
                return recent.id, self._guarded(recent.id, recent.read, offset, size)
        if (summary := log.indexed.get(number)) is None:
            return None
        file = FileId(log.settings.id, number, summary.salt)
        handle = self._handles.get(file) or self._open(log, file)
        return (file, self._guarded(file, handle.read, offset, size)) if handle else None

    def _guarded(self, file: FileId, read: record.Read, offset: int, size: int) -> memoryview:
        try:
            return memoryview(read(offset, size))
        except OSError as error:
            raise Damaged(
                self._folder.path(file), f"byte {offset} cannot be read ({error.strerror})"
            ) from error

    def _open(self, log: Log, file: FileId) -> Handle | None:
        path = self._folder.path(file)
        try:
            handle = self._folder.disk.open(path, "read", direct=True)
        except FileNotFoundError:
            # Files expire oldest first, also under a process that only reads.
            remaining = self._folder.files().get(file.table) if log.holds(file.number) else None
            if remaining and remaining[0] < file:
                raise Damaged(path, "it is missing") from None
            return None
        except OSError as error:
            raise from_os_error(path, error) from error
        with self._lock:
            if len(self._handles) >= self._max_open_files:
                del self._handles[next(iter(self._handles))]
            if file.number in log.indexed and not log.gone:
                self._handles[file] = handle
        return handle


def _runs(wanted: list[_Wanted]) -> list[list[_Wanted]]:
    if len(wanted) == 1:
        return [wanted]
    runs: list[list[_Wanted]] = []
    run_file = run_start = run_end = -1
    for item in sorted(wanted):
        number, start, end, _, _ = item
        if number != run_file or start - run_end > _GAP_BYTES or end - run_start > _RUN_BYTES:
            runs.append([])
            run_file, run_start = number, start
        runs[-1].append(item)
        run_end = end
    return runs
