"""Aligned memory for direct I/O, kept for use again because fresh pages cost more than a read."""

import mmap
import threading
from collections import deque
from contextlib import suppress

SMALL_BYTES = 128 * 2**10
LARGE_BYTES = 6 * 2**20
_IDLE_BLOCKS = 8


def in_huge_pages(memory: mmap.mmap) -> mmap.mmap:
    """Direct I/O pins each page that it touches, so fewer pages cost less. The system may decline."""
    if len(memory) >= LARGE_BYTES:
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _fresh(size: int) -> memoryview:
    return memoryview(in_huge_pages(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)))


class _Own(threading.local):
    def __init__(self) -> None:
        self.memory = _fresh(SMALL_BYTES)


_own = _Own()
_idle: deque[memoryview] = deque(maxlen=_IDLE_BLOCKS)


def own(size: int) -> memoryview:
    """Memory that is this thread's until it asks again."""
    if size > LARGE_BYTES:
        return _fresh(size)
    if size > len(_own.memory):
        _own.memory = _fresh(LARGE_BYTES)
    return _own.memory[:size]


def borrow(size: int) -> memoryview:
    """Memory to give back after use. Large blocks are shared, since a server may have a thousand threads."""
    if not SMALL_BYTES < size <= LARGE_BYTES:
        return own(size)
    try:
        return _idle.pop()
    except IndexError:
        return _fresh(LARGE_BYTES)


def give_back(memory: memoryview) -> None:
    if len(memory) == LARGE_BYTES:
        _idle.append(memory)
