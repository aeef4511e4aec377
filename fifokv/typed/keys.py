"""Values as bytes that sort as the values do, alone or one after another.

null        00
int         01 | the value + 2^63, u64 big-endian
float       01 | its bits, u64 big-endian: all flipped if it is negative, else only the sign
str, bytes  01 | UTF-8 or the bytes, with each 00 as 00 ff | 00 00
"""

import struct
from collections.abc import Iterable
from typing import Any

from fifokv.sql.source import Range, SqlType, Value

_FLOAT = struct.Struct(">d")
_SIGN, _ALL_BITS = 2**63, 2**64 - 1
_PRESENT, _PAST_ALL = b"\x01", b"\x02"


def pack(value: Value) -> bytes:
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return b"\x01%b\0\0" % value.replace(b"\0", b"\0\xff")
    if value is None:
        return b"\0"
    if isinstance(value, int):
        return _PRESENT + (value + _SIGN).to_bytes(8)
    bits = int.from_bytes(_FLOAT.pack(value + 0.0))  # The sum turns -0.0 into 0.0.
    return _PRESENT + (bits ^ (_ALL_BITS if bits & _SIGN else _SIGN)).to_bytes(8)


def pack_all(values: Iterable[Value]) -> bytes:
    return b"".join(map(pack, values))


def unpack(key: bytes, at: int, types: Iterable[SqlType]) -> tuple[list[Any], int]:
    """The values that start at this byte, and where they end."""
    values: list[Any] = []
    for sql_type in types:
        at += 1
        if not key[at - 1]:
            values.append(None)
        elif sql_type == "INTEGER":
            values.append(int.from_bytes(key[at : (at := at + 8)]) - _SIGN)
        elif sql_type == "REAL":
            bits = int.from_bytes(key[at : (at := at + 8)])
            values.append(_FLOAT.unpack((bits ^ (_SIGN if bits & _SIGN else _ALL_BITS)).to_bytes(8))[0])
        else:
            end = key.index(b"\0\0", at)
            data, at = key[at:end].replace(b"\0\xff", b"\0"), end + 2
            values.append(data.decode() if sql_type == "TEXT" else data)
    return values, at


def bounds(prefix: bytes, span: Range) -> tuple[bytes, bytes]:
    """The start and stop of the keys whose next value after this prefix is in the range."""
    start = _PRESENT if span.start is None else pack(span.start)
    return prefix + start, prefix + (_PAST_ALL if span.stop is None else pack(span.stop))
