"""Brings the files that the index lacks into a table, as a store opens."""

import logging
from collections.abc import Callable, Iterable

from fifokv import sst
from fifokv.buffers import Remains
from fifokv.catalog import Folder
from fifokv.disk import PAGE, Handle, whole_pages
from fifokv.errors import Damaged
from fifokv.files import RecentFile, Summary
from fifokv.log import Log
from fifokv.record import ENTRY, Found, Walk
from fifokv.sst import FileId

_logger = logging.getLogger("fifokv")

Progress = Callable[[int, int], None]
"""Is told how many files have been read, and of how many."""


class RecoveredFile(RecentFile):
    """A file as a former or another writer left it, completed by what was still in its buffers."""

    def __init__(self, folder: Folder, file_id: FileId, remains: Remains, *, read_only: bool) -> None:
        path = folder.path(file_id)
        super().__init__(file_id, folder.disk.open(path, "read" if read_only else "write", direct=True))
        self._path = path
        self._end = self._tail_start = sst.RECORDS_START
        self._tail = b""
        try:
            header = sst.read_header(self.handle, path, file_id.salt)
        except Damaged:
            header = sst.Header(durable_end=self.handle.size())
        try:
            if header.sealed:
                self.entries = sst.read_footer(self.handle, path, file_id.salt, header)
                self.size, self.newest_ms, self.sealed = header.file_size, header.newest_ms, True
                return
        except Damaged:
            pass  # The records themselves say all that the footer did.
        self._walk(header.durable_end, remains.get(file_id.salt, []))

    def is_on_disk(self, end: int) -> bool:
        return not self._tail or end <= self._tail_start

    def read(self, offset: int, size: int) -> memoryview:
        if self.is_on_disk(offset + size):
            return self.handle.read(offset, size)
        before = self.handle.read(offset, self._tail_start - offset) if offset < self._tail_start else b""
        start = offset - self._tail_start
        return memoryview(b"".join([before, self._tail[max(start, 0) : start + size]]))

    def seal(self) -> None:
        # The last page is written again in any case, to clear what follows the last record.
        start = self._tail_start - self._tail_start % PAGE
        self.handle.write_padded(start, self.read(start, self._end - start).tobytes())
        end = whole_pages(self._end)
        self.size = sst.seal(self.handle, self.id.salt, end, *self.sorted_entries(), self.newest_ms)
        self._tail, self.sealed = b"", True

    def _walk(self, durable_end: int, buffers: list[tuple[int, bytes]]) -> None:
        # The file comes first, because after a power cut the buffers may hold anything.
        self._take(Walk(self.handle.read, self.id.number, self.id.salt).records(self._end, durable_end))
        self._tail_start = self._end
        if buffers:

            def read(offset: int, size: int) -> bytes:
                return _overlay(self.handle, buffers, offset, size)

            self._take(Walk(read, self.id.number, self.id.salt).records(self._end, 0))
            self._tail = read(self._tail_start, self._end - self._tail_start)
        self.size = whole_pages(self._end)

    def _take(self, records: Iterable[Found]) -> None:
        for start, end, _, key, entry in records:
            # A damaged record keeps its key, so that a get reports it and gives no older value.
            if entry:
                self.entries[key] = entry
                self.newest_ms = max(self.newest_ms, ENTRY.unpack(entry)[5])
                self._end = end
            else:
                _logger.warning(
                    "%s is damaged: no record can be read in bytes %d to %d.", self._path, start, end
                )


def _overlay(handle: Handle, buffers: list[tuple[int, bytes]], offset: int, size: int) -> bytes:
    """The file's bytes with its buffers laid over them. A later buffer covers the unused end of the last."""
    data = bytearray(size)
    on_disk = handle.read(offset, size)
    data[: len(on_disk)] = on_disk
    for start, contents in buffers:
        first, last = max(start, offset), min(start + len(contents), offset + size)
        if first < last:
            data[first - offset : last - offset] = memoryview(contents)[first - start : last - start]
    return bytes(data)


def adopt_indexed(log: Log, files: list[FileId]) -> list[FileId] | None:
    """Give a table the files that the index covers. Returns the rest, or None if the index is wrong."""
    summaries = log.index.summaries()
    if not files:
        return None if summaries else []
    last = max(summaries, default=0)
    covered = [file for file in files if file.number <= last]
    unknown = Summary(0, 0, 0)
    if summaries and (not covered or covered[-1].number != last):
        return None
    if any(summaries.get(file.number, unknown).salt != file.salt for file in covered):
        return None
    # A file that is missing from the middle stays listed, so that a get reports it.
    for number, summary in summaries.items():
        if number >= files[0].number:
            log.add_indexed(number, summary)
    return files[len(covered) :]
