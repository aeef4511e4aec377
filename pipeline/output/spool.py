"""Writes a staged file with direct I/O, which is cheaper than the page cache and leaves little to sync."""

import mmap
import os
import threading
from contextlib import closing
from pathlib import Path

from isal import igzip

from fifokv.disk import PAGE, Disk, whole_pages
from fifokv.scratch import in_huge_pages


class _Pages(threading.local):
    def __init__(self) -> None:
        # More than staging hands over at once, so that a batch is one write.
        self.memory = in_huge_pages(mmap.mmap(-1, 6 * 2**20, flags=mmap.MAP_PRIVATE))


_pages = _Pages()


class SpooledFile:
    """It is open only during a call, so descriptors do not grow with the hours in a backlog."""

    def __init__(self, path: Path, gzip: bool) -> None:
        self.path, self._gzip = path, gzip
        self._tail = b""  # what is in the last page, which the next call writes again
        self.size_bytes = 0

    def append(self, pieces: list[bytes]) -> None:
        if self._gzip:  # TensorFlow reads members in a row as one stream.
            pieces = [igzip.compress(b"".join(pieces), 1, mtime=0)]
        memory, offset = _pages.memory, self.size_bytes - len(self._tail)
        memory.seek(0)
        with closing(Disk().open(self.path, "write" if self.size_bytes else "create", direct=True)) as file:
            rest: bytes | memoryview
            room = len(memory)
            for rest in (self._tail, *pieces):
                while len(rest) > room:
                    memory.write(memoryview(rest)[:room])
                    file.write(offset, [memoryview(memory)])
                    memory.seek(0)
                    offset, rest, room = offset + len(memory), memoryview(rest)[room:], len(memory)
                room -= memory.write(rest)
            size = memory.tell()
            file.write(offset, [memoryview(memory)[: whole_pages(size)]])
        self._tail, self.size_bytes = memory[size - size % PAGE : size], offset + size

    def cut_padding(self) -> None:
        os.truncate(self.path, self.size_bytes)
