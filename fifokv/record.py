"""One record in an SST file.

    head_sum u64 | value_sum u64 | entry | key | value
    entry = file u32 | offset u64 | value_size u32 | key_size u16 | kind u8 | time_ms i64 | tag u64

head_sum is the XXH3 of the entry and the key, seeded with the file's salt. value_sum carries it on over the
value. So a record is valid only at its own place in its own file, and one whose value is damaged still tells
its key. The same entry bytes stand for the record in memory, footer and index.
"""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from fifokv.batch import Batch
from fifokv.disk import PAGE, whole_pages
from fifokv.kinds import TOMBSTONE

_SUMS = struct.Struct("<QQ")
ENTRY = struct.Struct("<IQIHBqQ")
_HEAD = struct.Struct("<QQIQIH")
HEAD_BYTES = _SUMS.size + ENTRY.size
_SUM_BLOCK_BYTES = 2**16
_SMALL_VALUE_BYTES = 4096
"""Below this, to copy a value once more costs less than to write it by itself."""
_JOINED_PIECES = 192
_WINDOW_BYTES = 4 * 2**20
_SEARCH_BYTES = 2**16

Read = Callable[[int, int], bytes | memoryview]
"""Gives the bytes of a file at an offset, or fewer at its end."""


class Entry(NamedTuple):
    """The fields of ENTRY, for code that can afford to name them."""

    file: int
    offset: int
    value_size: int
    key_size: int
    kind: int
    time_ms: int
    tag: int

    @classmethod
    def unpack(cls, entry: bytes) -> Entry:
        return cls._make(ENTRY.unpack(entry))

    @property
    def is_tombstone(self) -> bool:
        return self.kind == TOMBSTONE


def _value_sum(value: bytes | memoryview, seed: int) -> int:
    """Each block's XXH3 seeds the next. On longer blocks xxhash gives up the GIL, and must wait for it."""
    if len(value) <= _SUM_BLOCK_BYTES:
        return checksum(value, seed)
    view = memoryview(value)
    for start in range(0, len(view), _SUM_BLOCK_BYTES):
        seed = checksum(view[start : start + _SUM_BLOCK_BYTES], seed)
    return seed


def encode(batch: Batch, file: int, salt: int, offset: int) -> tuple[list[bytes], list[bytes]]:
    """The entries of a batch that starts at `offset`, and the pieces to write there one after another."""
    entries: list[bytes] = []
    pieces: list[bytes] = []
    pack_entry, pack_sums = ENTRY.pack, _SUMS.pack
    # The same sum, but without a Python call for each of many small values.
    sum_value = checksum if max(map(len, batch.values)) <= _SUM_BLOCK_BYTES else _value_sum
    for key, value, kind, time_ms, tag in zip(*batch[:5], strict=True):
        key_size, value_size = len(key), len(value)
        entry = pack_entry(file, offset, value_size, key_size, kind, time_ms, tag)
        head = entry + key
        head_sum = checksum(head, salt)
        entries.append(entry)
        pieces += pack_sums(head_sum, sum_value(value, head_sum)), head, value
        offset += HEAD_BYTES + key_size + value_size
    if batch.value_bytes < len(entries) * _SMALL_VALUE_BYTES:
        pieces = [b"".join(pieces[at : at + _JOINED_PIECES]) for at in range(0, len(pieces), _JOINED_PIECES)]
    return entries, pieces


def stored_value(record: memoryview, entry: bytes, key: bytes, salt: int) -> memoryview | None:
    """The value in the record that `entry` points at, or None if the record is damaged."""
    head = entry + key
    head_sum = checksum(head, salt)
    start = _SUMS.size + len(head)
    value = record[start:]
    intact = record[:start].tobytes() == _SUMS.pack(head_sum, _value_sum(value, head_sum)) + head
    return value if intact else None


class Found(NamedTuple):
    """A stretch of a file: a record, or bytes in which none starts (then the entry is empty)."""

    start: int
    end: int
    intact: bool
    key: bytes = b""
    entry: bytes = b""


class Walk:
    """Reads the records of a file in order, without its footer or the index."""

    def __init__(self, read: Read, file: int, salt: int) -> None:
        self._read = read
        self._file = file
        self._salt = salt
        self._window = memoryview(b"")
        self._window_start = 0

    def records(self, offset: int, durable_end: int) -> Iterator[Found]:
        """Bad bytes before `durable_end` are damage, and are reported. After it they are a torn tail."""
        while True:
            found = self._record_at(offset)
            if found is None:
                if self._is_padding(offset):
                    offset = whole_pages(offset)
                    continue
                if offset >= durable_end:
                    return
                found = Found(offset, self._next_record(offset + 1, durable_end), intact=False)
            elif not found.intact and offset >= durable_end:
                return
            yield found
            offset = found.end

    def _bytes(self, offset: int, size: int) -> memoryview:
        start = offset - self._window_start
        if start < 0 or start + size > len(self._window):
            self._window = memoryview(self._read(offset, max(size, _WINDOW_BYTES)))
            self._window_start, start = offset, 0
        return self._window[start : start + size]

    def _record_at(self, offset: int) -> Found | None:
        fixed = self._bytes(offset, HEAD_BYTES)
        if len(fixed) < HEAD_BYTES:
            return None
        head_sum, value_sum, file, own_offset, value_size, key_size = _HEAD.unpack_from(fixed)
        if own_offset != offset or file != self._file:
            return None
        head = self._bytes(offset + _SUMS.size, ENTRY.size + key_size).tobytes()
        if checksum(head, self._salt) != head_sum:
            return None
        value_start = offset + HEAD_BYTES + key_size
        intact = _value_sum(self._bytes(value_start, value_size), head_sum) == value_sum
        return Found(offset, value_start + value_size, intact, head[ENTRY.size :], head[: ENTRY.size])

    def _is_padding(self, offset: int) -> bool:
        size = -offset % PAGE
        return size > 0 and self._bytes(offset, size) == bytes(size)

    def _next_record(self, offset: int, end: int) -> int:
        """Where the next valid head is. Every head holds the file's number, so look for that."""
        number = self._file.to_bytes(4, "little")
        for start in range(offset, end, _SEARCH_BYTES):
            block = self._bytes(start + _SUMS.size, _SEARCH_BYTES + len(number) - 1).tobytes()
            if not block:
                break
            at = -1
            while (at := block.find(number, at + 1)) >= 0:
                if self._record_at(start + at):
                    return start + at
        return end
