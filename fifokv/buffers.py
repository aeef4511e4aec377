"""The write buffers: one mapped file, so that what a put copied there outlives a killed process.

    "fifokv.b" | version u32 | buffer_size u32 | count u32 | a slot for each buffer | padding | the buffers
    slot = offset u64 | salt u64

A buffer in use holds the bytes of the SST file with that salt, from that offset on. A free one has salt 0.
Nothing here is synced or trusted: only records that pass their checksums are ever taken from it.
"""

import struct
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fifokv.disk import PAGE, Disk, whole_pages
from fifokv.errors import unknown_version

VERSION = 1
MIN_BUDGET_BYTES = 16 * PAGE
_MAGIC = b"fifokv.b"
_HEADER = struct.Struct("<8sIII")
_SLOT = struct.Struct("<QQ")
_MAX_BUFFER_BYTES = 2**20

Remains = dict[int, list[tuple[int, bytes]]]
"""By a file's salt, the offsets and contents of its buffers, in order."""


@dataclass(slots=True, eq=False)
class Buffer:
    slot: int
    start: int
    """Where its bytes are in the mapping."""
    offset: int = 0
    """Where they belong in their SST file."""
    used: int = 0
    written: bool = False


def _buffers_start(count: int) -> int:
    return whole_pages(_HEADER.size + count * _SLOT.size)


class BufferPool:
    """Hands out the buffers of a fresh file. The caller does the locking."""

    def __init__(self, disk: Disk, path: Path, budget_bytes: int) -> None:
        self.buffer_size = min(_MAX_BUFFER_BYTES, budget_bytes // MIN_BUDGET_BYTES * PAGE)
        self.count = budget_bytes // self.buffer_size
        first = _buffers_start(self.count)
        size = first + self.count * self.buffer_size
        # An existing file keeps its blocks, so that a store opens on a full disk.
        try:
            handle = disk.open(path, "write")
        except FileNotFoundError:
            handle = disk.open(path, "create")
        handle.allocate(0, size)  # Or else a full disk would kill the process with SIGBUS.
        handle.truncate(size)
        self.memory = handle.map(size)
        self.memory[:first] = bytes(first)
        self.memory[: _HEADER.size] = _HEADER.pack(_MAGIC, VERSION, self.buffer_size, self.count)
        # A stack, so that a light load touches few pages.
        self.free = [
            Buffer(_HEADER.size + number * _SLOT.size, first + number * self.buffer_size)
            for number in reversed(range(self.count))
        ]

    def take(self, salt: int, offset: int) -> Buffer:
        buffer = self.free.pop()
        buffer.offset, buffer.used, buffer.written = offset, 0, False
        _SLOT.pack_into(self.memory, buffer.slot, offset, salt)
        return buffer

    def release(self, buffer: Buffer) -> None:
        self.memory[buffer.slot + 8 : buffer.slot + _SLOT.size] = bytes(8)
        self.free.append(buffer)

    def contents(self, buffer: Buffer) -> memoryview:
        return memoryview(self.memory)[buffer.start : buffer.start + buffer.used]


def read_remains(disk: Disk, path: Path) -> Remains:
    """Copy the buffers that are in use, by a writer that was killed or by one that still runs."""
    try:
        handle = disk.open(path, "read")
    except FileNotFoundError:
        return {}
    header = handle.read(0, _HEADER.size).tobytes()
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        return {}
    _, version, buffer_size, count = _HEADER.unpack(header)
    if version != VERSION:
        raise unknown_version(path, version, VERSION)
    first = _buffers_start(count)
    if not PAGE <= buffer_size <= _MAX_BUFFER_BYTES or first + count * buffer_size > handle.size():
        return {}

    def slots() -> list[tuple[int, int]]:
        return list(_SLOT.iter_unpack(handle.read(_HEADER.size, count * _SLOT.size)))

    before = slots()
    copies = {
        number: handle.read(first + number * buffer_size, buffer_size).tobytes()
        for number, (_, salt) in enumerate(before)
        if salt
    }
    after = slots()
    remains: Remains = defaultdict(list)
    for number in sorted(copies, key=before.__getitem__):
        if after[number] == before[number]:  # Otherwise it has reached its file in the meantime.
            offset, salt = before[number]
            remains[salt].append((offset, copies[number]))
    return remains
