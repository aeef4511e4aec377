"""Compresses the columns of some points, in series and time order. Each column is a MessagePack array.

    numbers = [count, origin or nil, base, step, width, zstd(byte planes)]
    keys    = [series ids as numbers, the points of each as numbers, times as numbers]
    field   = [rows as numbers or nil for all, decimal digits or form, numbers or zstd(MessagePack of texts)]

A number is `base + step * n` modulo 2**64; with an origin, that is its difference from the one before, which
for the first is the origin. The `width` low bytes of each n are stored by significance, since the high ones
hardly change. A float with few decimals is stored as the whole number that has its digits, and any other
as its bits. Both come back exactly.
Planes that zstd does not shrink are stored as they are, and times that all the series share only once.
"""

from typing import Literal

import cramjam
import msgspec
import numpy as np

from fifokv.series.points import Array, Field, Points, starts_of

_MOST_DIGITS = 9


class _Numbers(msgspec.Struct, array_like=True):
    count: int
    origin: int | None
    base: int
    step: int
    width: int
    planes: bytes


class _Field(msgspec.Struct, array_like=True):
    rows: _Numbers | None
    form: int | Literal["int", "bits", "text"]
    values: _Numbers | bytes


_decode_keys = msgspec.msgpack.Decoder(tuple[_Numbers, _Numbers, _Numbers]).decode
_decode_field = msgspec.msgpack.Decoder(_Field).decode


def compress(value: object) -> bytes:
    return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(value), level=3))


def decompress(data: bytes) -> bytes:
    return bytes(cramjam.zstd.decompress(data))


def encode_keys(points: Points) -> bytes:
    starts = starts_of(points.series)
    counts, times_ms = np.diff(starts, append=len(points)), points.times_ms
    if (counts == counts[0]).all() and (times_ms.reshape(len(counts), -1) == times_ms[: counts[0]]).all():
        times_ms = times_ms[: counts[0]]
    columns = points.series[starts], counts, times_ms
    return msgspec.msgpack.encode([_pack(column) for column in columns])


def decode_keys(data: bytes) -> tuple[Array, Array, Array]:
    """The series, how many points each has, and the times."""
    series, counts, times_ms = map(_unpack, _decode_keys(data))
    return series, counts, np.tile(times_ms, len(series)) if len(times_ms) == counts[0] else times_ms


def encode_field(field: Field, point_count: int) -> bytes:
    rows, values = None if len(field.rows) == point_count else _pack(field.rows), field.values
    if values.dtype == object:
        stored = _Field(rows, "text", compress(values.tolist()))
    elif values.dtype == np.int64:
        stored = _Field(rows, "int", _pack(values))
    elif (digits := _decimal_digits(values)) is not None:
        stored = _Field(rows, digits, _pack(_scaled(values, digits)))
    else:
        stored = _Field(rows, "bits", _pack(values.view(np.int64)))
    return msgspec.msgpack.encode(stored)


def decode_field(data: bytes) -> Field:
    stored = _decode_field(data)
    values: Array
    if isinstance(stored.values, bytes):
        values = np.array(msgspec.msgpack.decode(decompress(stored.values)), object)
    elif isinstance(stored.form, int):
        values = _unpack(stored.values) / 10.0**stored.form
    else:
        values = _unpack(stored.values).view(np.float64 if stored.form == "bits" else np.int64)
    return Field(_unpack(stored.rows) if stored.rows else np.arange(len(values)), values)


def _scaled(values: Array, digits: int) -> Array:
    return np.rint(values * 10.0**digits).astype(np.int64)


def _decimal_digits(values: Array) -> int | None:
    largest = float(np.abs(values).max())
    for digits in range(_MOST_DIGITS + 1):
        if largest * 10**digits >= 2**53:
            break
        if (_scaled(values, digits) / 10.0**digits).tobytes() == values.tobytes():
            return digits
    return None


def _pack(numbers: Array) -> _Numbers:
    deltas = np.diff(numbers, prepend=0)
    deltas[0] = deltas[min(1, len(deltas) - 1)]  # So that regular times have only one difference.
    origin = (int(numbers[0]) - int(deltas[0])) % 2**64
    return min(_planes(numbers, None), _planes(deltas, origin), key=lambda packed: len(packed.planes))


def _planes(numbers: Array, origin: int | None) -> _Numbers:
    least = int(numbers.min())
    above = (numbers - least).view(np.uint64)
    step = int(np.gcd.reduce(above))
    if step == 0:
        return _Numbers(len(numbers), origin, least % 2**64, 0, 0, b"")
    above //= step
    # With the usual value in the middle of its lowest byte, small changes carry into no other byte.
    shift = (128 - int(np.partition(above, len(above) // 2)[len(above) // 2])) % 256
    above += shift
    width = (int(above.max()).bit_length() + 7) // 8
    planes = above.astype("<u8").view(np.uint8).reshape(-1, 8).T[:width].tobytes()
    packed = min(planes, bytes(cramjam.zstd.compress(planes, level=1)), key=len)
    return _Numbers(len(numbers), origin, (least - shift * step) % 2**64, step, width, packed)


def _unpack(packed: _Numbers) -> Array:
    count, size = packed.count, packed.count * packed.width
    if not size:
        if packed.origin is None:
            return np.full(count, packed.base, "<u8").view(np.int64)
        stepped: Array = np.arange(1, count + 1, dtype="<u8") * packed.base + packed.origin
        return stepped.view(np.int64)
    data = packed.planes if len(packed.planes) == size else decompress(packed.planes)
    planes = np.frombuffer(data, np.uint8)
    numbers = planes[:count].astype("<u8")
    for byte in range(1, packed.width):
        numbers.view(np.uint8)[byte::8] = planes[byte * count : (byte + 1) * count]
    if packed.step > 1:
        numbers *= packed.step
    numbers += packed.base
    if packed.origin is not None:
        numbers[:1] += packed.origin
        numbers.cumsum(out=numbers)
    return numbers.view(np.int64)
