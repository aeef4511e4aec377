"""The bytes of an Example or a SequenceExample. N{...} is protobuf field N: a tag, a size, the contents.

    example       1{ entry ... }  2{ entry ... }      features or context, then feature lists
    entry         1{ 1{name} 2{feature or steps} }
    steps         1{feature} ...
    feature       1{ 1{bytes} ... }  or  2{ 1{float32 ...} }  or  3{ 1{varint ...} }

Two examples laid end to end parse as their merge, so the join's features are appended, not merged in.
"""

from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from struct import error as StructError
from typing import Any

from pipeline.job import FieldType
from pipeline.records.messages import Int64List, TextList, UInt64List
from pipeline.records.values import as_float, as_int, as_text

# Takes one value or a list. Gives a serialized Feature, or None to leave it out. Raises Unusable.
Encoder = Callable[[Any], bytes | None]

_REMEMBERED_SIZES = 256


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


class Prefixes(dict[int, bytes]):
    """By the size of some contents, the bytes that go before them.

    `fields` enclose the contents, outermost first. Bytes among them are written as they are.
    """

    def __init__(self, *fields: int | bytes) -> None:
        self._fields = fields[::-1]

    def __missing__(self, size: int) -> bytes:
        prefix = b""
        for field in self._fields:
            if isinstance(field, int):
                field = bytes([field << 3 | 2]) + varint(len(prefix) + size)
            prefix = field + prefix
        if len(self) >= _REMEMBERED_SIZES:
            self.clear()
        self[size] = prefix
        return prefix

    def wrap(self, contents: bytes) -> bytes:
        return self[len(contents)] + contents


FEATURES = STEP = _BYTES_LIST = _ELEMENT = Prefixes(1)
FEATURE_LISTS = Prefixes(2)
_INT64_LIST = Prefixes(3)
_ONE_BYTES = Prefixes(1, 1)
_PACKED_FLOATS = Prefixes(2, 1)
_PACKED_INTS = Prefixes(3, 1)

EMPTY: dict[FieldType, bytes] = {"string": b"\x0a\x00", "float": b"\x12\x00", "int": b"\x1a\x00"}

_ONE_FLOAT = _PACKED_FLOATS[4]
_pack_float = Struct("<f").pack
_SMALL_INTS = [_PACKED_INTS.wrap(varint(number)) for number in range(1024)]


@lru_cache(maxsize=4096)
def entry_prefixes(name: str) -> Prefixes:
    """Wraps a feature, or the steps of a feature list, as the entry of this name."""
    return Prefixes(1, _ELEMENT.wrap(name.encode()), 2)


def encode_string(value: Any) -> bytes:
    if type(value) is not list:
        text = value if type(value) is bytes else as_text(value)
        return _ONE_BYTES[len(text)] + text
    try:
        return _BYTES_LIST.wrap(TextList(value=value).SerializeToString())
    except TypeError, ValueError:
        return _BYTES_LIST.wrap(b"".join([_ELEMENT.wrap(as_text(element)) for element in value]))


def encode_int(value: Any) -> bytes:
    if type(value) is not list:
        number = value if type(value) is int and 0 <= value < 2**63 else as_int(value)
        if 0 <= number < len(_SMALL_INTS):
            return _SMALL_INTS[number]
        return _PACKED_INTS.wrap(varint(number % 2**64))
    try:
        numbers = Int64List(value=value)
    except TypeError, ValueError:
        try:
            numbers = UInt64List(value=value)
        except TypeError, ValueError:
            numbers = Int64List(value=[as_int(element) for element in value])
    return _INT64_LIST.wrap(numbers.SerializeToString())


def encode_float(value: Any) -> bytes | None:
    if type(value) is not list:
        number = as_float(value)
        return None if number is None else _ONE_FLOAT + _pack_float(number)
    packed = _pack_if_plain(value)
    if packed is None:
        numbers = [number for number in map(as_float, value) if number is not None]
        packed = _float_packer(len(numbers))(*numbers)
    return _PACKED_FLOATS.wrap(packed) if packed else EMPTY["float"]


@lru_cache(maxsize=1024)
def _float_packer(count: int) -> Callable[..., bytes]:
    return Struct(f"<{count}f").pack


def _pack_if_plain(values: list[Any]) -> bytes | None:
    """None unless all are finite numbers."""
    try:
        packed = _float_packer(len(values))(*values)
    except StructError, OverflowError:
        return None
    # The last byte of a NaN or an infinity is the sign and seven ones.
    last_bytes = packed[3::4]
    if 0x7F in last_bytes or 0xFF in last_bytes:
        return None
    # Booleans were packed as 0.0 and 1.0, which both start with two zero bytes.
    return None if b"\0\0" in packed and bool in set(map(type, values)) else packed


ENCODERS: dict[FieldType, Encoder] = {"int": encode_int, "float": encode_float, "string": encode_string}
