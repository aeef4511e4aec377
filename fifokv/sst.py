"""An SST file: its name, its header and its footer.

    header page | records, zero-padded to a page at each flush | footer, zero-padded to a page
    header = "fifokv.s" | version u32 | durable_end u64 | key_count u64 | footer_size u64 | footer_sum u64
             | newest_ms i64 | sealed u8 | header_sum u64
    footer = an entry for each key, in key order | the keys

A header is written only after what it describes was synced, so bad bytes before durable_end are damage.
"""

import re
import struct
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as checksum

from fifokv.batch import EARLIEST_MS
from fifokv.disk import PAGE, Handle, whole_pages
from fifokv.errors import Damaged, unknown_version
from fifokv.record import ENTRY

VERSION = 1
RECORDS_START = PAGE
_MAGIC = b"fifokv.s"
_HEADER = struct.Struct("<8sIQQQQq?")
_HEADER_SUM = struct.Struct("<Q")
_NAME = re.compile(r"(\d{6,10})-(\d{10})-([0-9a-f]{16})\.sst", re.ASCII)


class FileId(NamedTuple):
    """A file's name. The random salt tells it from any earlier file that had its number."""

    table: int
    number: int
    salt: int

    @property
    def name(self) -> str:
        return f"{self.table:06}-{self.number:010}-{self.salt:016x}.sst"

    @classmethod
    def parse(cls, name: str) -> FileId | None:
        match = _NAME.fullmatch(name)
        return cls(int(match[1]), int(match[2]), int(match[3], 16)) if match else None


class Header(NamedTuple):
    durable_end: int = RECORDS_START
    key_count: int = 0
    footer_size: int = 0
    footer_sum: int = 0
    newest_ms: int = EARLIEST_MS
    sealed: bool = False

    @property
    def file_size(self) -> int:
        return self.durable_end + whole_pages(self.footer_size)


def _encode_header(header: Header, salt: int) -> bytes:
    fields = _HEADER.pack(_MAGIC, VERSION, *header)
    return fields + _HEADER_SUM.pack(checksum(fields, salt))


def write_header(handle: Handle, salt: int, header: Header) -> None:
    handle.write_padded(0, _encode_header(header, salt))


def read_header(handle: Handle, path: Path, salt: int) -> Header:
    data = handle.read(0, _HEADER.size + _HEADER_SUM.size).tobytes()
    if not any(data):
        return Header()  # Nothing in the file was ever synced.
    magic, version, *fields = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    header = Header(*fields)
    expected = _encode_header(header, salt)
    if data == expected:
        return header
    # If the checksum fits this version, then the version field is what is damaged.
    if magic == _MAGIC and version not in (0, VERSION) and data[_HEADER.size :] != expected[_HEADER.size :]:
        raise unknown_version(path, version, VERSION)
    raise Damaged(path, "its header fails its checksum")


def seal(handle: Handle, salt: int, end: int, keys: list[bytes], entries: list[bytes], newest_ms: int) -> int:
    """Finish a file whose records stop at `end`, a page boundary. Returns the file's size."""
    footer = b"".join(entries) + b"".join(keys)
    header = Header(end, len(keys), len(footer), checksum(footer, salt), newest_ms, sealed=True)
    handle.write_padded(end, footer)
    handle.truncate(header.file_size)
    handle.sync()
    write_header(handle, salt, header)
    handle.sync()
    return header.file_size


def read_footer(handle: Handle, path: Path, salt: int, header: Header) -> dict[bytes, bytes]:
    """The last entry of each key in a sealed file."""
    footer = handle.read(header.durable_end, header.footer_size).tobytes()
    if checksum(footer, salt) != header.footer_sum:
        raise Damaged(path, "its footer fails its checksum")
    keys_start = header.key_count * ENTRY.size
    entries = [footer[at : at + ENTRY.size] for at in range(0, keys_start, ENTRY.size)]
    key_sizes = [fields[3] for fields in ENTRY.iter_unpack(footer[:keys_start])]
    keys = [footer[start:end] for start, end in pairwise(accumulate(key_sizes, initial=keys_start))]
    return dict(zip(keys, entries, strict=True))
