"""One logged value as a time in milliseconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

from pipeline.job.settings import TimeUnit
from pipeline.job.units import time_zone
from pipeline.model import Unusable
from pipeline.records.limits import MAX_TIME_CHARACTERS
from pipeline.records.values import shown

YEAR_2000_MS = 946_684_800_000
_YEAR_10000_MS = 253_402_300_800_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_YEAR_FIRST = re.compile(r"[0-9]{4}")
# Left out are those that name several zones, such as CST, IST and BST.
_ZONE_HOURS = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "JST": 9,
    "KST": 9,
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}
_RESPELLINGS = [
    # dateutil reads JavaScript's GMT+0800 as POSIX does, with the opposite sign.
    (re.compile(r"(?:GMT|UTC) ?(?=[+-][0-9])"), ""),
    # JavaScript, Java and Go add the zone's name after its offset.
    (
        re.compile(r"(:[0-9.,]+ ?(?:Z|[+-][0-9]{2}:?[0-9]{2}))(?: \(.*\)|\[.*\]| [A-Z]{3,5}| [+-][0-9]+)$"),
        r"\1",
    ),
    # Web servers put a colon between the date and the time.
    (re.compile(r"(/[0-9]{4}):"), r"\1 "),
    # Chinese and Japanese dates.
    (re.compile(r"([0-9]{4})年([0-9]+)月([0-9]+)日"), r"\1-\2-\3 "),
]


class AmbiguousTime(Unusable):
    """The text can be read as more than one time, so others of its log probably can too."""


class TimeReader:
    """Reads times by a log's time_unit, time_format and timezone."""

    def __init__(
        self, unit: TimeUnit | None = None, pattern: str | None = None, zone: str | None = None
    ) -> None:
        self._per_second = _PER_SECOND[unit] if unit else None
        self._pattern = pattern
        self._zone = time_zone(zone) if zone else UTC
        self._earliest_ms = 0 if unit else YEAR_2000_MS

    def read(self, value: Any) -> int:
        """Raises Unusable."""
        if type(value) is int and not self._pattern:
            time_ms = self._from_count(value)
        else:
            time_ms = self._from_text(_as_time_text(value))
        if time_ms < self._earliest_ms:
            fix = "the year 2000; set time_unit if that is right" if self._earliest_ms else "the year 1970"
            raise Unusable(f"{shown(value)} is before {fix}")
        if time_ms >= _YEAR_10000_MS:
            raise Unusable(f"{shown(value)} is after the year 9999")
        return time_ms

    def _from_count(self, count: int | Decimal) -> int:
        per_second = self._per_second or (
            1 if count < 10**11 else 10**3 if count < 10**14 else 10**6 if count < 10**17 else 10**9
        )
        return int(count * 1000 // per_second)

    def _from_text(self, text: str) -> int:
        if self._pattern:
            try:
                moment = datetime.strptime(text, self._pattern)
            except ValueError:
                raise Unusable(f"{text!r} does not match time_format {self._pattern!r}") from None
        elif number := _NUMBER.fullmatch(text):
            # Decimal is exact for 28 digits, and no time that we take has more than 21 before the point.
            is_exact = number[1] and len(text) - len(number[1]) <= 21
            return self._from_count(Decimal(text[:28]) if is_exact else int(text.partition(".")[0]))
        else:
            moment = _parse_date(text)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone)
        return (moment - _EPOCH) // _MILLISECOND


def _as_time_text(value: Any) -> str:
    if type(value) is str:
        text = value.strip()
    elif type(value) is bytes:
        text = value.decode(errors="replace").strip()
    elif type(value) in (int, float, Decimal):
        text = format(Decimal(str(value)), "f")
    else:
        raise Unusable("there is no time" if value is None else f"{shown(value)} is not a time")
    if len(text) > MAX_TIME_CHARACTERS:
        raise Unusable(f"{shown(value)} is too long for a time")
    return text


def _parse_date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    try:
        readings = _readings(text)
    except ValueError, ArithmeticError:
        raise Unusable(f"{text!r} is not a date and time; set time_format to read it") from None
    if len(readings) > 1:
        first, second = sorted(reading.date() for reading in readings)[:2]
        raise AmbiguousTime(f"{text!r} could be on {first} or on {second}; set time_format to say which")
    return readings.pop()


def _readings(text: str) -> set[datetime]:
    """Every time that the text could mean. Raises ValueError if there is none."""
    from dateutil.parser import parse

    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    # dateutil fills in what a text lacks from the default, so two defaults show whether the date is whole.
    default = datetime(2004, 1, 1)
    plain = parse(text, default=default, tzinfos=_zone_of)
    if plain.date() != parse(text, default=datetime(2008, 3, 3), ignoretz=True).date():
        raise ValueError(text)
    plain.utcoffset()  # Raises for an offset of a day or more.
    if _YEAR_FIRST.match(text):
        return {plain}
    day_first = parse(text, default=default, tzinfos=_zone_of, dayfirst=True)
    return {plain, day_first, parse(text, default=default, tzinfos=_zone_of, yearfirst=True)}


def _zone_of(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s))
    if name is None:
        return None
    if name not in _ZONE_HOURS:
        raise AmbiguousTime(f"{name!r} does not name one time zone; set time_format and timezone")
    return timezone(timedelta(hours=_ZONE_HOURS[name]))
