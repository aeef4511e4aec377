"""Points on their way into a table. Each is checked whole before any of it is kept."""

import math
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from fifokv.series.index import Key, SeriesIndex, terms_of
from fifokv.series.points import Array, Field, Points
from fifokv.series.schema import METRIC, FieldType, Refused, Schema, shown

MAX_TAG_CHARACTERS = 1024
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

FieldValue = float | int | bool | str

_EPOCH = datetime.fromtimestamp(0, UTC)
_EARLIEST_MS = -(2**46)  # Before the year 1, and far from overflowing.
_LEAST_AHEAD_MS = 600_000
_TYPECODES: dict[type, str] = {float: "d", int: "q", bool: "q"}


class Point(NamedTuple):
    metric: str
    tags: Mapping[str, str]
    time: float | datetime
    """A number counts from the epoch: seconds below 1e11, milliseconds below 1e14, and so on."""
    fields: Mapping[str, FieldValue | None]


class Alike(NamedTuple):
    """Points that all have the same numeric fields, which are already checked."""

    keys: list[Key]
    series: Array  # each point's place in `keys`
    times_ms: Array
    fields: dict[str, Array]


def now_ms() -> int:
    return time.time_ns() // 10**6


def to_ms(number: int, per_second: int | None = None) -> int:
    """Without a unit, the size of the number tells it."""
    if per_second is None:
        size = abs(number)
        per_second = 1 if size < 10**11 else 10**3 if size < 10**14 else 10**6 if size < 10**17 else 10**9
    return number * 1000 // per_second


def series_key(metric: str, tags: Iterable[tuple[str, str]]) -> Key:
    key = [metric]
    for name, value in sorted(tags):
        if len(key) > 1 and key[-2] == name:
            raise Refused(f"tag {shown(name)} is given twice. Remove one.")
        key += name, value
    if not metric or max(map(len, key)) > MAX_TAG_CHARACTERS:
        raise Refused(f"it needs a metric, and that and each tag may have {MAX_TAG_CHARACTERS:,} characters.")
    return tuple(key)


def checked_number(name: str, number: float) -> float:
    if not (-(2**63) <= number < 2**63 if type(number) is int else math.isfinite(number)):
        raise Refused(f"field {shown(name)} is {shown(number)}, which is no finite number of 64 bits.")
    return number


def exact_float(name: str, number: int) -> float:
    if float(checked_number(name, number)) != number:
        raise Refused(f"field {shown(name)} holds floats, which would round {number}. Use an int field.")
    return float(number)


def too_many_series(key: Key, limit: int, index: SeriesIndex, added: Iterable[Key]) -> Refused:
    counts = Counter(tag for tag, _ in {term for other in added for term in terms_of(other)})
    widest = max((*key[1::2], METRIC), key=lambda tag: counts[tag] + index.count_values(tag))
    return Refused(
        f"the series {shown(dict(terms_of(key)))} is past the table's limit of {limit:,} series. "
        f"{shown(widest)} has the most values: make it a field, or raise the limit."
    )


class Batch:
    def __init__(self, schema: Schema, index: SeriesIndex, ttl_ms: int) -> None:
        self.schema = schema
        self.keys: dict[Key, int] = {}
        self.value_count = self.expired = 0
        self._index, self._room = index, schema.max_series - len(index)
        self._sample: list[Key] = []  # of the new series, to name the tag that is at fault
        self._ahead_ms = max(ttl_ms, _LEAST_AHEAD_MS)
        self._oldest_ms, self._latest_ms = max(now_ms() - ttl_ms, _EARLIEST_MS), now_ms() + self._ahead_ms
        self._series, self._times_ms = array("q"), array("q")
        self._types: dict[str, type] = {}
        self._fields: dict[str, tuple[array[int], Any]] = {}

    def __len__(self) -> int:
        return len(self._series)

    def add(self, key: Key, time_ms: int, fields: Mapping[str, FieldValue]) -> bool:
        """Takes checked values. False if it has expired. Raises Refused, and is then as it was."""
        if not self._oldest_ms <= time_ms <= self._latest_ms and self._has_expired(time_ms):
            self.expired += 1
            return False
        types, place = self._types, self.keys.get(key)
        for name, value in fields.items():
            if place is None or types.get(name) is not type(value):
                place = self._admit(key, fields)
                break
        if place is None or not fields:
            raise Refused("it has no field. Give it at least one.")
        row = len(self._series)
        self._series.append(place)
        self._times_ms.append(time_ms)
        for name, value in fields.items():
            rows, values = self._fields[name]
            rows.append(row)
            values.append(value)
        self.value_count += len(fields)
        return True

    def add_alike(self, points: Alike) -> bool:
        """All of them, or else none: then `add` has to take each, to tell which do not fit."""
        if not self._oldest_ms <= points.times_ms.min() <= points.times_ms.max() <= self._latest_ms:
            return False
        sample = {name: values[0].item() for name, values in points.fields.items()}
        try:  # What this admits before a refusal, `add` would admit too.
            self._admit(points.keys[0], sample)
            known = self.keys
            places = [known[key] if key in known else self._admit(key, sample) for key in points.keys]
        except Refused:
            return False
        new_rows = np.arange(len(self), len(self) + len(points.series), dtype=np.int64).tobytes()
        self._series.frombytes(np.array(places, np.int64)[points.series].tobytes())
        self._times_ms.frombytes(points.times_ms.tobytes())
        for name, column in points.fields.items():
            rows, values = self._fields[name]
            rows.frombytes(new_rows)
            values.frombytes(column.tobytes())
            self.value_count += len(column)
        return True

    def add_point(self, point: Point) -> None:
        metric, tags, when, given = point
        fields = {name: self._value(name, value) for name, value in given.items() if value is not None}
        for text in (metric, *tags, *tags.values(), *fields):
            _check_text(text)
        self.add(series_key(metric, tags.items()), _time_ms(when), fields)

    def points(self, ids: Array) -> Points:
        """Takes the id of each of `keys`."""
        fields = {
            name: Field(np.array(rows), np.array(values, object if type(values) is list else None))
            for name, (rows, values) in self._fields.items()
        }
        return Points(ids[np.array(self._series)], np.array(self._times_ms), fields)

    def _has_expired(self, time_ms: int) -> bool:
        self._latest_ms = now_ms() + self._ahead_ms
        if time_ms > self._latest_ms:  # It would keep its file, and all later ones, until then.
            raise Refused(f"its time, {shown(time_ms)} ms, is too far ahead. Check the clock and the unit.")
        return time_ms < self._oldest_ms

    def _admit(self, key: Key, fields: Mapping[str, FieldValue]) -> int:
        kinds = {name: cast(FieldType, type(value).__name__) for name, value in fields.items()}
        schema = self.schema.extended(key[1::2], kinds)
        if key not in self.keys and key not in self._index.ids:
            if self._room <= 0:
                raise too_many_series(key, schema.max_series, self._index, self._sample)
            self._room -= 1
            if len(self._sample) < 16:
                self._sample.append(key)
        self.schema = schema
        for name in fields.keys() - self._types.keys():
            kind = self._types[name] = type(fields[name])
            self._fields[name] = (array("q"), [] if kind is str else array(_TYPECODES[kind]))
        return self.keys.setdefault(key, len(self.keys))

    def _value(self, name: str, value: Any) -> FieldValue:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) is int and self.schema.fields.get(name) == "float":
            return exact_float(name, value)
        if type(value) in (int, float, bool):
            return checked_number(name, value)
        if not isinstance(value, str):
            raise Refused(f"field {shown(name)} is {shown(value)}. Give a number, a bool or text.")
        return _check_text(value)


def _check_text(text: object) -> str:
    try:
        return str.encode(text).decode()  # type: ignore[arg-type]
    except TypeError, UnicodeError:
        raise Refused(f"{shown(text)} is not text, as metrics, names and tag values must be.") from None


def _time_ms(when: Any) -> int:
    if isinstance(when, datetime):
        return (when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
    if not isinstance(when, Real) or not abs(number := cast(float, when)) < 2**63:
        raise Refused(f"its time is {shown(when)}. Give a datetime, or seconds or milliseconds.")
    # Rounded to microseconds first, as a float holds 0.123 as a little less.
    return round(float(number) * 10**6) // 1000 if abs(number) < 10**11 and number % 1 else to_ms(int(number))
