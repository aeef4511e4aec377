"""Takes a bounded sample of a log, and knows which span of time it holds in full."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from jobs.sampling.sources import Source, Stretch
from pipeline.join.clock import Clock
from pipeline.model import SIDES, Record, Side

# Gives a record's time, if it has a readable one, and what is to be kept of the record.
type Read[T] = Callable[[Record], tuple[int | None, T]]

_SECONDS_PER_RECORD = 0.0003
_LEAST_SECONDS = 15
_LEAST_BYTES = 2**20
_MOST_PEEKS = 200
_CLOCK_JUMP_MS = 30_000
_LEAD_MS = 60_000


@dataclass
class Limit:
    records: float
    size_bytes: float
    seconds: float

    @classmethod
    def of(cls, records: int, bytes_per_record: int) -> Limit:
        size_bytes = max(_LEAST_BYTES, records * bytes_per_record)
        return cls(records, size_bytes, max(_LEAST_SECONDS, records * _SECONDS_PER_RECORD))


@dataclass(slots=True)
class Row[T]:
    stretch: Stretch
    offset: int
    size_bytes: int
    time_ms: int | None
    lag_ms: int  # behind the clock that the join would keep for its stretch
    value: T


@dataclass
class Sample[T]:
    rows: list[Row[T]] = field(default_factory=list)
    is_cut: bool = False  # the log goes on after the sample
    start_ms: int | None = None  # set where the log had records before the sample
    end_ms: int | None = None  # of a cut sample: it has all records before this. None if they are in no order

    @property
    def is_whole(self) -> bool:
        return not self.is_cut and self.start_ms is None

    @property
    def times_ms(self) -> list[int]:
        return sorted(row.time_ms for row in self.rows if row.time_ms is not None)


def quantile(ordered: Sequence[int], fraction: float) -> int:
    return ordered[min(len(ordered) - 1, int(len(ordered) * fraction))]


def take[T](source: Source, read: Read[T], limit: Limit, from_ms: int | None = None) -> Sample[T]:
    sample: Sample[T] = Sample()
    stretches = source.stretches(from_ms)
    deadline, bytes_left = time.monotonic() + limit.seconds, limit.size_bytes
    starts_ms: list[int] = []
    ends_ms: list[int | None] = []
    for index, stretch in enumerate(stretches):
        sharers = len(stretches) - index if source.side_by_side else 1
        left = (limit.records - len(sample.rows), bytes_left, deadline - time.monotonic())
        reading = _Reading(stretch, read, Limit(*(amount / sharers for amount in left)), from_ms)
        sample.rows += reading.rows
        bytes_left -= reading.size_bytes
        if reading.has_past and reading.times_ms:
            starts_ms.append(reading.times_ms[0])
        if reading.is_cut:
            ends_ms.append(reading.end_ms())
        # A file past the limit is opened only for its first time, which shows whether it overlaps the sample.
        if not source.side_by_side and (len(ends_ms) > _MOST_PEEKS or None in ends_ms):
            break
    sample.is_cut = bool(ends_ms)
    sample.start_ms = max(starts_ms, default=from_ms)
    sample.end_ms = None if None in ends_ms else min(filter(None, ends_ms), default=None)
    return sample


def take_both[T](
    sources: Mapping[Side, Source],
    reads: Mapping[Side, Read[T]],
    limits: Mapping[Side, Limit],
    from_ms: int | None = None,
) -> dict[Side, Sample[T]]:
    """Where one log starts long before the other, its sample is taken again from where both have begun."""
    # Actions first. Of live logs, those that came while the features were read would seem to lack a request.
    actions, features = (take(sources[side], reads[side], limits[side], from_ms) for side in SIDES[::-1])
    samples: dict[Side, Sample[T]] = {"features": features, "actions": actions}
    for side, other in (SIDES, SIDES[::-1]):
        own_ms, other_ms = samples[side].times_ms, samples[other].times_ms
        if samples[side].end_ms is not None and own_ms and other_ms:
            begin_ms = quantile(other_ms, 0.001) - _LEAD_MS
            if quantile(own_ms, 0.5) < begin_ms:
                again = take(sources[side], reads[side], limits[side], begin_ms)
                return samples | {side: again} if again.rows else samples
    return samples


class _Reading[T]:
    """The head of one stretch."""

    def __init__(self, stretch: Stretch, read: Read[T], limit: Limit, from_ms: int | None) -> None:
        self.rows: list[Row[T]] = []
        self.times_ms: list[int] = []
        self.size_bytes = 0
        self.has_past, self.is_cut = stretch.has_past, False
        self._next_ms: int | None = None
        deadline, clock = time.monotonic() + limit.seconds, Clock()
        with closing(stretch.read()) as records:
            for record in records:
                time_ms, value = read(record)
                is_full = len(self.rows) >= limit.records or self.size_bytes >= limit.size_bytes
                if is_full or time.monotonic() > deadline:
                    self.is_cut, self._next_ms = True, time_ms
                    return
                if from_ms is not None and not self.rows and (time_ms is None or time_ms < from_ms):
                    self.has_past = True
                    continue
                lag_ms, size = 0, len(record.value or b"")
                if time_ms is not None:
                    clock.observe([time_ms], [b"%d" % record.offset], _CLOCK_JUMP_MS)
                    lag_ms = max(0, clock.now_ms - time_ms)
                    self.times_ms.append(time_ms)
                self.rows.append(Row(stretch, record.offset, size, time_ms, lag_ms, value))
                self.size_bytes += size

    def end_ms(self) -> int | None:
        """The time before which the rest of the stretch has next to nothing."""
        if not self.times_ms:
            return self._next_ms
        times_ms, lags_ms = sorted(self.times_ms), sorted(row.lag_ms for row in self.rows)
        if quantile(lags_ms, 0.5) * 10 > quantile(times_ms, 0.9) - quantile(times_ms, 0.1):
            return None
        return quantile(sorted(self.times_ms[-9:]), 0.5) - quantile(lags_ms, 0.999)
