"""One logged value as an id, a number or text. Each function raises Unusable for what it cannot take."""

import json
import reprlib
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from pipeline.model import Unusable
from pipeline.records.limits import MAX_ID_BYTES

# From here on, a number rounds to infinity as a float32.
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

_BOOLEANS = {"true": 1, "false": 0}
_decode_json = msgspec.json.Decoder().decode


def shown(value: object) -> str:
    """A value as an error quotes it: short, whatever its size."""
    return reprlib.repr(value)


def as_id(value: Any, name: str) -> bytes:
    """`name` says where the value came from, for the error."""
    if type(value) is bytes and 0 < len(value) <= MAX_ID_BYTES:
        return value
    try:
        text = as_text(value)
    except Unusable as error:
        raise Unusable(f"{name} is missing" if value is None else f"{name}: {error}") from None
    if not text:
        raise Unusable(f"{name} is empty")
    if len(text) > MAX_ID_BYTES:
        raise Unusable(f"{name} has {len(text):,} bytes, and the limit is {MAX_ID_BYTES:,}", "too_large")
    return text


def as_ids(values: list[Any], name: str) -> list[bytes]:
    try:
        ids = list(map(str.encode, values))
        if all(ids) and max(map(len, ids)) <= MAX_ID_BYTES:
            return ids
    except TypeError, ValueError:
        pass
    return [as_id(value, name) for value in values]


def as_text(value: Any) -> bytes:
    kind = type(value)
    if kind is str:
        try:
            return str.encode(value)
        except UnicodeEncodeError:
            raise Unusable(f"{shown(value)} holds half of a surrogate pair, which is not text") from None
    if kind is bytes:
        return value  # type: ignore[no-any-return]
    if kind is int:
        return b"%d" % value
    raise Unusable(f"{shown(value)} is neither text nor an integer")


def as_int(value: Any) -> int:
    """A signed 64-bit integer. 2^63 to 2^64-1 wrap around, as hashed ids need."""
    number = value
    if type(value) is not int:
        number = _as_number(value, booleans=True)
        if number != number or (-(2**63) <= number < 2**64 and number != int(number)):
            raise Unusable(f"{shown(value)} is not a whole number")
    if -(2**63) <= number < 2**63:
        return int(number)
    if 0 < number < 2**64:
        return int(number) - 2**64
    raise Unusable(f"{shown(value)} does not fit in 64 bits")


def as_float(value: Any) -> float | None:
    """None for a NaN, and for what is infinite as a float32."""
    number = value if type(value) is float else _as_number(value)
    return float(number) if number == number and -FLOAT32_OVERFLOW < number < FLOAT32_OVERFLOW else None


def are_numbers(texts: list[msgspec.Raw]) -> bool:
    """Whether each JSON text is a number or a flat list of numbers."""
    return not b"".join(texts).translate(None, b"0123456789+-.eE, \t\r\n").replace(b"[]", b"")


def decoded(text: msgspec.Raw) -> Any:
    try:
        try:
            return _decode_json(text)
        except msgspec.DecodeError:  # It refuses a number that is out of range.
            return json.loads(bytes(text))
    except (ValueError, RecursionError) as error:
        raise Unusable(f"not JSON: {error}") from None


def _as_number(value: Any, booleans: bool = False) -> int | float | Decimal:
    if isinstance(value, int | float | Decimal) and (booleans or type(value) is not bool):
        return value
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        try:
            if not (number := Decimal(text)).is_snan():
                return number
        except InvalidOperation:
            if booleans and (flag := _BOOLEANS.get(text.strip().lower())) is not None:
                return flag
    raise Unusable(f"{shown(value)} is not a number")
