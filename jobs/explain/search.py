"""Finds a key's records in the two topics, looking first where they are most likely to be.

1. At the offsets that a store on this machine has.
2. Failing that, outward from the given time or from the topics' ends.
3. Through the actions of each request's window.
4. A little way into everything else, for duplicates, stragglers and actions in the wrong partition.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import zip_longest
from math import inf

from jobs.evidence.budget import Budget
from jobs.evidence.commits import Entries
from jobs.evidence.logs import Logs
from jobs.explain.hints import Hints
from jobs.explain.matching import Found, Matcher
from pipeline.job import Job
from pipeline.kafka.inputs import time_of
from pipeline.kafka.partitioners import PARTITIONERS
from pipeline.model import SIDES, Formats, Record, Side

MOST_RECORDS = 10_000
_MOST_KEPT_BYTES = 256 * 2**20
_SPARE_BYTES = 8 * 2**20
_FIRST_STEP, _LONGEST_STEP = 256, 16_384  # in offsets

Place = tuple[Side, int]
Stretch = tuple[Place, int, int]


class Search:
    def __init__(self, job: Job, formats: Formats, logs: Logs, key: bytes, seconds: float) -> None:
        self._job, self._formats, self._logs, self._key, self._seconds = job, formats, logs, key, seconds
        self._topics: dict[Side, str] = {"features": job.features.topic, "actions": job.actions.topic}
        self._matchers = {side: Matcher(job, formats, side, key) for side in SIDES}
        self._bounds = {(s, n): ends for s in SIDES for n, ends in logs.bounds(self._topics[s]).items()}
        self._read: dict[Place, list[tuple[int, int]]] = defaultdict(list)
        self._found: dict[tuple[Side, int, int], Found] = {}
        self._kept_bytes = 0
        self.has_too_many = self.is_window_cut = self.is_window_deleted = False

    def found(self, side: Side) -> list[Found]:
        return [self._found[place] for place in sorted(self._found) if place[0] == side]

    def coverage(self, side: Side) -> tuple[int, int]:
        """The number of offsets searched, and of those that Kafka has."""
        bounds = {place: ends for place, ends in self._bounds.items() if place[0] == side}
        total = sum(end - low for low, end in bounds.values())
        return total - sum(
            b - a for place, ends in bounds.items() for a, b in self._unread(place, *ends)
        ), total

    def run(self, entries: Entries, hints: Hints, at_ms: int | None) -> None:
        for place in sorted(hints.keys() & self._bounds.keys(), reverse=True):
            budget = Budget(self._seconds)
            with closing(self._logs.pick(self._topics[place[0]], place[1], hints[place])) as records:
                self._look(place, records, budget, lambda: False)
        every = {partition for _, partition in self._bounds}
        likely = {hashed(self._key) % len(every) for hashed in PARTITIONERS.values()}
        for partitions, share in ((likely, 0.7), (every, 0.3)):
            self._hunt(partitions, at_ms, Budget(self._seconds * share))
        budget = Budget(self._seconds)
        for found in self._timed("features"):
            self._read_window(found.partition, found.time_ms or 0, budget)
        if skipped := [found for found in self._timed("features") if _is_skipped(found, entries)]:
            self._find_original(skipped[0], entries)
        self._look_around(every)

    def _timed(self, side: Side) -> list[Found]:
        return [found for found in self.found(side) if found.time_ms is not None]

    def _hunt(self, partitions: set[int], at_ms: int | None, budget: Budget) -> None:
        if not (self._timed("features") or self._timed("actions")):
            places = [(side, partition) for side in SIDES for partition in sorted(partitions)]
            self._sweep(
                places, at_ms, budget, lambda: bool(self._timed("features") or self._timed("actions"))
            )
        if not self._timed("features") and (actions := self._timed("actions")):
            places = [("features", partition) for partition in {actions[0].partition} | partitions]
            self._sweep(places, actions[0].time_ms, budget, lambda: bool(self._timed("features")))

    def _read_window(self, partition: int, time_ms: int, budget: Budget) -> None:
        rules = self._job.join
        start_ms, end_ms = time_ms - rules.early_ms, time_ms + (rules.correct_until_ms or rules.window_ms)
        start, _ = self._around(("actions", partition), start_ms - 2 * rules.grace_ms)
        _, end = self._around(("actions", partition), end_ms + 2 * rules.grace_ms)
        if start == self._bounds["actions", partition][0] > 0:
            first = self._logs.first(self._topics["actions"], partition, count=8)
            times_ms = [time_of(self._formats, "actions", record) for record in first]
            self.is_window_deleted |= not any(ms is not None and ms < start_ms for ms in times_ms)
        self._scan(("actions", partition), start, end, budget, lambda: False)
        self.is_window_cut |= budget.is_spent

    def _find_original(self, duplicate: Found, entries: Entries) -> None:
        def has_original() -> bool:
            return not all(_is_skipped(found, entries) for found in self._timed("features"))

        if not has_original():
            self._sweep(
                [("features", duplicate.partition)], duplicate.time_ms, Budget(self._seconds), has_original
            )
            for found in self._timed("features"):
                self._read_window(found.partition, found.time_ms or 0, Budget(self._seconds))

    def _look_around(self, every: set[int]) -> None:
        if anchors := self._timed("features") or self._timed("actions"):
            own = {found.partition for found in anchors}
            for side, partitions in ((side, some) for some in (own, every) for side in SIDES):
                budget = Budget(self._seconds / 4, inf if self._seconds == inf else _SPARE_BYTES)
                self._sweep(
                    [(side, n) for n in sorted(partitions)], anchors[0].time_ms, budget, lambda: False
                )

    def _sweep(
        self, places: Iterable[Place], at_ms: int | None, budget: Budget, stop: Callable[[], bool]
    ) -> None:
        """The partitions take turns."""
        for turn in zip_longest(*(self._outward(place, at_ms, budget) for place in places)):
            for place, start, end in (stretch for stretch in turn if stretch):
                if self._scan(place, start, end, budget, stop):
                    return

    def _outward(self, place: Place, at_ms: int | None, budget: Budget) -> Iterator[Stretch]:
        low, end = self._bounds.get(place, (0, 0))
        if not self._unread(place, low, end) or not budget.spend(0):
            return
        before = after = end if at_ms is None else sum(self._around(place, at_ms)) // 2
        step = _FIRST_STEP
        while before > low or after < end:
            stretch = place, max(low, before - step), min(end, after + step)
            yield stretch
            before, after, step = stretch[1], stretch[2], min(2 * step, _LONGEST_STEP)

    def _around(self, place: Place, time_ms: int) -> tuple[int, int]:
        side, partition = place
        return self._logs.around(
            self._topics[side], partition, time_ms, partial(time_of, self._formats, side)
        )

    def _scan(self, place: Place, start: int, end: int, budget: Budget, stop: Callable[[], bool]) -> bool:
        """True if it stopped early."""
        for first, last in self._unread(place, start, end):
            with closing(self._logs.read(self._topics[place[0]], place[1], first, last)) as records:
                stopped_at = self._look(place, records, budget, stop)
            self._read[place].append((first, last if stopped_at is None else stopped_at))
            if stopped_at is not None:
                return True
        return False

    def _look(
        self, place: Place, records: Iterable[Record], budget: Budget, stop: Callable[[], bool]
    ) -> int | None:
        """Where it stopped early, the next offset."""
        match = self._matchers[place[0]].match
        for record in records:
            if not budget.spend(len(record.value or b"")):
                return record.offset
            if (found := match(place[1], record)) and found.place not in self._found:
                self._keep(found)
                if stop():
                    return record.offset + 1
        return None

    def _keep(self, found: Found) -> None:
        if len(self._found) >= MOST_RECORDS or self._kept_bytes > _MOST_KEPT_BYTES:
            self.has_too_many = True
        else:
            self._found[found.place] = found
            self._kept_bytes += len(found.record.value or b"")

    def _unread(self, place: Place, start: int, end: int) -> list[tuple[int, int]]:
        gaps = []
        for first, last in [*sorted(self._read[place]), (end, end)]:
            if start < min(first, end):
                gaps.append((start, min(first, end)))
            start = max(start, last)
        return gaps


def _is_skipped(found: Found, entries: Entries) -> bool:
    entry = entries.get(found.partition)
    return entry is not None and found.record.offset in entry.position.features.skipped
