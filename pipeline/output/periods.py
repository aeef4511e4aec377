"""The folders that examples are sorted into by their time."""

import calendar
import time
from collections.abc import Iterator
from contextlib import suppress

from pipeline.output.bucket import Bucket

_PERIOD_MS = {"hour": 3_600_000, "day": 86_400_000, "none": None}
_FORMAT = {"hour": "date=%Y-%m-%d/hour=%H", "day": "date=%Y-%m-%d"}


class Periods:
    def __init__(self, partition_by: str) -> None:
        self._by = partition_by
        self.length_ms = _PERIOD_MS[partition_by]

    def start_of(self, time_ms: int) -> int:
        return time_ms - time_ms % self.length_ms if self.length_ms else 0

    def folder(self, top: str, start_ms: int) -> str:
        if not self.length_ms:
            return top
        return f"{top}/{time.strftime(_FORMAT[self._by], time.gmtime(start_ms // 1000))}"

    def existing(self, bucket: Bucket, top: str, from_ms: int, before_ms: int) -> Iterator[str]:
        """The folders that start in this time range, oldest first."""
        for day in bucket.children(top):
            day_ms = _parse(day, "day")
            if day_ms is None or not from_ms - 86_400_000 < day_ms < before_ms:
                continue
            hours = self._by == "hour"
            for name in [f"{day}/{hour}" for hour in bucket.children(f"{top}/{day}")] if hours else [day]:
                if (start_ms := _parse(name, self._by)) is not None and from_ms <= start_ms < before_ms:
                    yield f"{top}/{name}"


def _parse(name: str, by: str) -> int | None:
    with suppress(ValueError):
        return calendar.timegm(time.strptime(name, _FORMAT[by])) * 1000
    return None
