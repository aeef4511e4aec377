"""A caller's records, checked and arranged in columns before anything is written."""

import operator
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fifokv.kinds import PLAIN, TOMBSTONE, Compression, compress

MAX_KEY_BYTES = 2**16 - 1
MAX_VALUE_BYTES = 256 * 2**20
EARLIEST_MS = -(2**63)

Value = bytes | bytearray | memoryview
_ONLY_BYTES = frozenset([bytes])


class Batch(NamedTuple):
    keys: Sequence[bytes]
    values: Sequence[bytes]
    kinds: Sequence[int]
    times_ms: Sequence[int]
    tags: Sequence[int]
    key_bytes: int
    value_bytes: int


def puts(
    items: Iterable[tuple[bytes, Value]],
    times_ms: Sequence[int] | None,
    tags: Sequence[int] | None,
    now_ms: int,
    compression: Compression | None,
) -> Batch:
    if isinstance(items, Mapping):
        raise TypeError("The items must be (key, value) pairs, not a dict. Pass its .items().")
    pairs = items if isinstance(items, list) else list(items)
    try:
        keys = [key for key, _ in pairs]
    except TypeError, ValueError:
        raise TypeError("Each item must be a (key, value) pair.") from None
    values = _as_bytes([value for _, value in pairs])
    key_bytes = _total_bytes(checked_keys(keys), "key", MAX_KEY_BYTES)
    value_bytes = _total_bytes(values, "value", MAX_VALUE_BYTES)
    count = len(keys)
    times_ms = [now_ms] * count if times_ms is None else _column(times_ms, "times_ms", "q", count)
    tags = [0] * count if tags is None else _column(tags, "tags", "Q", count)
    kinds = [PLAIN] * count
    if compression:
        values, kinds = compress(values, compression)
        value_bytes = sum(map(len, values))
    return Batch(keys, values, kinds, times_ms, tags, key_bytes, value_bytes)


def deletes(keys: Iterable[bytes]) -> Batch:
    keys = checked_keys(keys)
    count = len(keys)
    key_bytes = _total_bytes(keys, "key", MAX_KEY_BYTES)
    # Files go oldest first, so a tombstone outlasts what it hides and needs no lifetime of its own.
    return Batch(keys, [b""] * count, [TOMBSTONE] * count, [EARLIEST_MS] * count, [0] * count, key_bytes, 0)


def checked_keys(keys: Iterable[bytes]) -> list[bytes]:
    if not isinstance(keys, list):
        if isinstance(keys, str | Value):
            raise TypeError("This takes several keys. Put a single one in a list.")
        keys = list(keys)
    if not _ONLY_BYTES.issuperset(map(type, keys)):
        wrong = next(type(key) for key in keys if type(key) is not bytes)
        raise TypeError(f"A key must be bytes, not {wrong.__name__}. Convert it, as with text.encode().")
    return keys


def one(number: int | None, name: str) -> list[int] | None:
    """A single put's time or tag, as a column."""
    try:
        return None if number is None else [operator.index(number)]
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(number).__name__}. Use int().") from None


def _as_bytes(values: list[Value]) -> list[bytes]:
    if _ONLY_BYTES.issuperset(map(type, values)):
        return values  # type: ignore[return-value]
    for value in values:
        if not isinstance(value, Value):
            raise TypeError(f"A value must be bytes, not {type(value).__name__}. Serialize it first.")
    return list(map(bytes, values))


def _total_bytes(column: Sequence[bytes], name: str, limit: int) -> int:
    total = sum(map(len, column))
    if total > limit and (longest := max(map(len, column))) > limit:
        raise ValueError(f"A {name} of {longest:,} bytes is over the limit of {limit:,}. Use a shorter one.")
    return total


def _column(numbers: Sequence[int], name: str, typecode: str, count: int) -> Sequence[int]:
    try:
        column = array(typecode, list(numbers))
    except TypeError as error:
        raise TypeError(f"{name} must be a sequence of integers: {error}.") from None
    except OverflowError:
        bounds = "0 to 2**64 - 1" if typecode == "Q" else "-2**63 to 2**63 - 1"
        raise ValueError(f"{name} must hold integers from {bounds}.") from None
    if len(column) != count:
        raise ValueError(f"{name} has {len(column)} numbers for {count} items. Give one for each.")
    return column
