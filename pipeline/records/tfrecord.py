"""TFRecord framing, little-endian:

size u64 | masked crc32c(size) u32 | data | masked crc32c(data) u32
"""

from collections.abc import Iterator
from functools import lru_cache
from struct import Struct
from typing import Protocol

from fastcrc.crc32 import iscsi as crc32c

from pipeline.errors import Failure
from pipeline.model import Pieces

_SIZE = Struct("<Q")
_CHECKSUM = Struct("<I")
_HEADER_BYTES = _SIZE.size + _CHECKSUM.size
# Protobuf's own limit on a message.
_MAX_DATA_BYTES = 2**31


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class DamagedFile(Failure):
    """A TFRecord file is cut short or corrupt, or is not one."""


def frame(pieces: Pieces) -> list[bytes]:
    """One record, to be written in order. The pieces are not copied."""
    size = checksum = 0
    for piece in pieces:
        size += len(piece)
        checksum = crc32c(piece, checksum)
    return [_header(size), *pieces, _masked(checksum)]


def read_records(file: Readable) -> Iterator[bytes]:
    """The records of a buffered binary file, each verified. Raises DamagedFile."""
    number = offset = 0

    def damaged(problem: str) -> DamagedFile:
        name = getattr(file, "name", None) or "the TFRecord file"
        return DamagedFile(f"{name}: record {number + 1}, at byte {offset:,}, {problem}")

    cut_short = "is cut short. Copy the file again, or wait until it is whole."
    try:
        while header := file.read(_HEADER_BYTES):
            if len(header) < _HEADER_BYTES:
                raise damaged(cut_short)
            (size,) = _SIZE.unpack_from(header)
            if header != _header(size) or size > _MAX_DATA_BYTES:
                raise damaged(f"has no valid header. {_advice(header, offset)}")
            data, footer = file.read(size), file.read(_CHECKSUM.size)
            if len(footer) < _CHECKSUM.size:
                raise damaged(cut_short)
            if footer != _masked(crc32c(data)):
                raise damaged("fails its checksum. Restore the file from a good copy.")
            yield data
            number += 1
            offset += _HEADER_BYTES + size + _CHECKSUM.size
    except EOFError:  # as gzip reports it
        raise damaged(cut_short) from None


def _advice(header: bytes, offset: int) -> str:
    if offset:
        return "Restore the file from a good copy."
    if header.startswith(b"\x1f\x8b"):
        return "The file is compressed with gzip, so its name must end in .gz."
    return "Check that this is a TFRecord file."


@lru_cache(maxsize=4096)
def _header(size: int) -> bytes:
    encoded = _SIZE.pack(size)
    return encoded + _masked(crc32c(encoded))


def _masked(checksum: int) -> bytes:
    return _CHECKSUM.pack(((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF)
