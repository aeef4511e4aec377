"""What the router adds to the routed topic. Both are a message's last header.

    fifojoin.source      version u8 | partition u32 | offset u64 | dropped_bytes u32
    fifojoin.heartbeat   version u8 | sources u32 | marks
    a mark               partition u32 | offset i64 | clock_ms i64 | last_ms i64 | whole_from_ms i64

All are big-endian. An action keeps its key, value, timestamp and headers. A heartbeat has no value.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from pipeline.errors import Failure
from pipeline.model import Record

VERSION = 1
SOURCE, HEARTBEAT = "fifojoin.source", "fifojoin.heartbeat"

_SOURCE = struct.Struct(">BIQI")
_HEARTBEAT = struct.Struct(">BI")
_MARK = struct.Struct(">Iqqqq")


class Origin(NamedTuple):
    partition: int
    offset: int
    dropped_bytes: int = 0  # the size of a value that was too large to be sent on


class Mark(NamedTuple):
    """Every action of this source partition below the offset has been sent before this."""

    partition: int
    offset: int
    clock_ms: int
    last_ms: int
    whole_from_ms: int  # where the router has skipped to this offset, the time of the action there


class Heartbeat(NamedTuple):
    sources: int
    marks: list[Mark]


def source_header(partition: int, offset: int, dropped_bytes: int = 0) -> tuple[str, bytes]:
    return SOURCE, _SOURCE.pack(VERSION, partition, offset, dropped_bytes)


def heartbeat_header(sources: int, marks: Iterable[Mark]) -> tuple[str, bytes]:
    return HEARTBEAT, _HEARTBEAT.pack(VERSION, sources) + b"".join(_MARK.pack(*mark) for mark in marks)


def is_heartbeat(record: Record) -> bool:
    return bool(record.headers and record.headers[-1][0] == HEARTBEAT)


def open_envelope(record: Record) -> Origin | Heartbeat | None:
    """None for a message that did not come through the router."""
    name, data = record.headers[-1] if record.headers else ("", None)
    if name not in (SOURCE, HEARTBEAT) or not data:
        return None
    if data[0] != VERSION:
        raise Failure(
            f"The routed topic has routing format {data[0]}, and this release reads format {VERSION}.\n"
            "Run the same release of fifojoin for the router and the workers."
        )
    if name == SOURCE:
        return Origin(*_SOURCE.unpack(data)[1:])
    marks = _MARK.iter_unpack(data[_HEARTBEAT.size :])
    return Heartbeat(_HEARTBEAT.unpack_from(data)[1], [Mark(*mark) for mark in marks])
