"""All access to the store's own files, so that a test can fail, tear or forget any call."""

import errno
import fcntl
import mmap
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from fifokv import aio, scratch

PAGE = 4096
"""Direct I/O needs offsets, sizes and addresses that are multiples of this."""

Mode = Literal["read", "write", "create"]
_FLAGS = {"read": os.O_RDONLY, "write": os.O_RDWR, "create": os.O_RDWR | os.O_CREAT | os.O_TRUNC}
_DIRECT = getattr(os, "O_DIRECT", 0)
_RESERVE_BYTES = 64 * 2**20


def whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


class Handle:
    """An open file. It closes with its last reference, so never under a thread that reads it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close

    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def is_deleted(self) -> bool:
        return os.fstat(self.descriptor).st_nlink == 0

    def read(self, offset: int, size: int) -> memoryview:
        """The bytes there, or fewer at the file's end. They last until this thread reads or writes."""
        skip = offset % PAGE
        memory = scratch.own(whole_pages(skip + size) or PAGE)
        count = os.preadv(self.descriptor, [memory], offset - skip)
        return memory[skip : min(count, skip + size)]

    def write(self, offset: int, pages: Sequence[memoryview]) -> None:
        """Write aligned memory at an aligned offset."""
        done = os.pwritev(self.descriptor, pages, offset)
        for part in pages:
            while done < len(part):
                done += os.pwrite(self.descriptor, part[done:], offset + done)
            done -= len(part)
            offset += len(part)

    def write_padded(self, offset: int, data: bytes) -> None:
        """Write any bytes at an aligned offset, and zeros to the end of their last page."""
        if data:
            memory = scratch.own(whole_pages(len(data)))
            memory[: len(data)] = data
            memory[len(data) :] = bytes(len(memory) - len(data))
            self.write(offset, [memory])

    def allocate(self, offset: int, size: int) -> None:
        """Claim blocks. Where the system cannot, a full disk shows only when they are written."""
        if hasattr(os, "posix_fallocate"):
            try:
                return os.posix_fallocate(self.descriptor, offset, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                    raise
        return self.truncate(offset + size)

    def truncate(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)

    def sync(self) -> None:
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
            fcntl.fcntl(self.descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fdatasync(self.descriptor)

    def map(self, size: int) -> mmap.mmap:
        return scratch.in_huge_pages(mmap.mmap(self.descriptor, size))

    def make_room_for_descriptors(self, count: int) -> None:
        """Grow the process's table now. Once it has threads, each doubling stalls an open for many ms."""
        with suppress(OSError):  # Past the process's limit.
            os.close(fcntl.fcntl(self.descriptor, fcntl.F_DUPFD_CLOEXEC, count))

    def try_lock(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def _plan_reads(reads: Sequence[tuple[Handle, int, int]]) -> tuple[list[tuple[int, int, int, int]], int]:
    """Aligned reads for the first of these and as many more as fit beside it, and the memory they need."""
    plan, place = [], 0
    for handle, offset, size in reads:
        skip = offset % PAGE
        span = whole_pages(skip + size)
        if place and place + span > scratch.LARGE_BYTES:
            break
        plan.append((handle.descriptor, offset - skip, span, place))
        place += span
    return plan, place


class Disk:
    """The operating system's files."""

    def open(self, path: Path | str, mode: Mode, *, direct: bool = False) -> Handle:
        if direct:
            try:
                return Handle(os.open(path, _FLAGS[mode] | _DIRECT, 0o666))
            except OSError as error:
                if error.errno != errno.EINVAL:  # Which means a file system without direct I/O.
                    raise
        return Handle(os.open(path, _FLAGS[mode], 0o666))

    def read_many(self, reads: Sequence[tuple[Handle, int, int]]) -> Iterator[memoryview]:
        """Like Handle.read for each (handle, offset, size), but side by side. Use each before the next."""
        done = 0
        while done < len(reads):
            plan, needed = _plan_reads(reads[done : done + aio.DEPTH])
            memory = scratch.borrow(needed)
            try:
                counts = aio.read_into(memory, plan) if len(plan) > 1 else [-1]
                for at, (descriptor, start, span, place) in enumerate(plan):
                    _, offset, size = reads[done + at]
                    if (count := counts[at]) < 0:
                        count = os.preadv(descriptor, [memory[place : place + span]], start)
                    skip = offset - start
                    yield memory[place + skip : place + min(count, skip + size)]
            finally:
                scratch.give_back(memory)
            done += len(plan)

    def names(self, folder: Path) -> list[str]:
        return os.listdir(folder)  # noqa: PTH208 - a Path for each of 100,000 files is slow.

    def usable_bytes(self, folder: Path) -> int:
        """The free space, less what the index needs so that a store which filled its disk can still open."""
        total, _, free = shutil.disk_usage(folder)
        return free - min(total // 16, _RESERVE_BYTES) if total else sys.maxsize  # Some state no size.

    def make_folder(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)

    def sync_folder(self, folder: Path) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def rename(self, old: Path, new: Path) -> None:
        old.replace(new)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
