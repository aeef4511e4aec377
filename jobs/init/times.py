"""Which fields of a log hold times, and how they are to be read."""

import re
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, get_args

from jobs.init.columns import Column, Columns
from jobs.init.wishes import Wishes, flag_of
from jobs.sampling.wording import quoted
from pipeline.errors import Failure, UsageError
from pipeline.job.settings import TimeUnit
from pipeline.job.units import time_zone
from pipeline.model import Record, Side, Unusable
from pipeline.records.fields import Decoded, lookup
from pipeline.records.identity import MAX_AHEAD_MS, header
from pipeline.records.times import TimeReader

_TRIED_VALUES = 100
_MOST_TIMINGS = 5
TIME_WORDS = {
    "ts",
    "time",
    "timestamp",
    "at",
    "date",
    "datetime",
    "dt",
    "when",
    "t",
    "epoch",
    "millis",
    "stamp",
}
# Times, but those of something other than the event itself.
_OTHER_WORDS = {
    *(
        "ingest",
        "ingested",
        "ingestion",
        "received",
        "processed",
        "loaded",
        "inserted",
        "updated",
        "modified",
    ),
    *("signup", "registered", "birth", "last", "first", "published", "expires", "user", "account", "session"),
}
_YEAR_LAST = re.compile(r"[0-9]{1,2}([/.-])[0-9]{1,2}\1([0-9]{4}|[0-9]{2})(?![0-9])")
_CLOCKS = ["%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%z", "%H:%M:%S %z"]
_NUMBER = re.compile(r"[0-9.]+")


@dataclass(eq=False)
class Timing:
    column: Column
    unit: TimeUnit | None = None
    pattern: str | None = None
    zone: str | None = None
    rival: str | None = None  # another pattern that reads every value too

    def __post_init__(self) -> None:
        self._reader = TimeReader(self.unit, self.pattern, self.zone)
        self._latest_ms = time.time_ns() // 10**6 + MAX_AHEAD_MS
        self._by_row: dict[int, int | None] = {}

    @cached_property
    def rank(self) -> int:
        """How much its name speaks for it. A field beats the Kafka timestamp, which files lack."""
        words = self.column.words
        if self.column.kind == "message":
            return 1
        return 0 if not words & TIME_WORDS else 1 if words & _OTHER_WORDS else 2

    def read(self, value: Any) -> int | None:
        try:
            time_ms = self._reader.read(value)
        except Unusable:
            return None
        return time_ms if time_ms <= self._latest_ms else None

    def at(self, row: int) -> int | None:
        if row not in self._by_row:
            self._by_row[row] = self.read(self.column.values.get(row))
        return self._by_row[row]

    def time_of(self, record: Record, fields: Decoded) -> int | None:
        name, kind = self.column.name, self.column.kind
        if kind == "message":
            return record.timestamp_ms
        return self.read(lookup(fields, name) if kind == "field" else header(record, name))

    def readable(self, values: list[Any]) -> int:
        return sum(self.read(value) is not None for value in values)

    def require_settled(self) -> None:
        if self.rival and self.pattern:
            raise Failure(
                f"The dates in {self.column.title}, such as {quoted(str(self.column.head(1)[0]))}, "
                f"could have the day or the month first.\nSay which: --time-format {quoted(self.pattern)} or "
                f"--time-format {quoted(self.rival)}."
            )


def timings_of(side: Side, columns: Columns, wishes: Wishes) -> list[Timing]:
    """The likeliest first. Raises Failure if there is none."""
    flag = flag_of(side, "time")
    if named := wishes.times[side]:
        column = columns.named(named, flag)
        if timing := timing_of(column, wishes):
            return [timing]
        raise Failure(
            f"{flag}: {column.title} has values such as {quoted(str(column.head(1)[0]))}, which are not "
            "times between the year 2000 and now.\nSay how to read them with --time-format or --time-unit."
        )
    candidates = [column for column in columns.common(0.6, columns.timestamp) if not column.is_named_id]
    timings = [timing for column in candidates if (timing := timing_of(column, wishes))]
    if not timings:
        raise Failure(
            f"No field of the {side} holds a time between the year 2000 and now.\n"
            f"Name one with {flag} FIELD, and say how to read it with --time-format or --time-unit."
        )
    timings.sort(key=lambda timing: (-timing.rank, -len(set(map(str, timing.column.head(_TRIED_VALUES))))))
    return timings[:_MOST_TIMINGS]


def timing_of(column: Column, wishes: Wishes) -> Timing | None:
    """How to read the column, if most of its values are times."""
    values = column.head(_TRIED_VALUES)
    if column.kind == "message":
        return Timing(column)
    texts = [value for value in values if type(value) is str and not _NUMBER.fullmatch(value)]
    if any(type(value) in (list, dict) for value in values[:3]) or not any(map(_has_digits, values[:10])):
        return None
    unit, zone = _checked(wishes)
    # Any number is a time in a given unit, so the name must say that this one is meant.
    is_meant = column.words & TIME_WORDS or column.name in wishes.times.values()
    tried = [Timing(column, pattern=wishes.time_format, zone=zone)] if wishes.time_format else []
    tried += _by_patterns(column, texts, zone) if texts and not wishes.time_format else []
    tried.append(Timing(column, None if texts or not is_meant else unit, zone=zone if texts else None))
    return next((timing for timing in tried if timing.readable(values) >= 0.6 * len(values)), None)


def _has_digits(value: Any) -> bool:
    return bool(re.search("[0-9]", str(value)[:100]))


def _by_patterns(column: Column, texts: list[str], zone: str | None) -> list[Timing]:
    """For dates such as 01/02/2026. One day past the 12th, anywhere in the sample, settles them all."""
    if not (date := _YEAR_LAST.match(texts[0].strip())):
        return []
    mark, year = date[1], "%Y" if len(date[2]) == 4 else "%y"
    for gap, clock in [*product([" ", "T", ", "], _CLOCKS), ("", "")]:
        both = [
            Timing(column, pattern=mark.join([*order, year]) + gap + clock, zone=zone)
            for order in (("%d", "%m"), ("%m", "%d"))
        ]
        if any(timing.read(texts[0]) for timing in both):
            days = list({str(value)[:10]: value for value in column.values.values()}.values())[:1000]
            best, other = sorted(both, key=lambda timing: -timing.readable(days))
            best.rival = other.pattern if other.readable(days) == best.readable(days) else None
            return [best]
    return []


def _checked(wishes: Wishes) -> tuple[Any, str | None]:
    if wishes.time_unit not in (None, *get_args(TimeUnit)):
        raise UsageError("--time-unit takes s, ms, us or ns.")
    try:
        if wishes.timezone:
            time_zone(wishes.timezone)
    except ValueError as error:
        raise UsageError(f"--timezone: {error}") from None
    return wishes.time_unit, wishes.timezone
