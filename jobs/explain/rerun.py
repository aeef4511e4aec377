"""Runs the join again on one key's records of one partition, and watches what it decides.

The rules are the join's own. All that these records cannot show is timing, and that comes from the job's
traces: its rejects say what came too late, and its last commit how far the clocks have come.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyroaring import BitMap64

from jobs.evidence.outcomes import Outcome, Reject, outcomes_of
from jobs.evidence.times import now_ms
from jobs.explain.matching import Found
from jobs.watched import WatchedFormats
from pipeline.job import Job
from pipeline.join.clock import NEVER, Clock
from pipeline.join.core import Join
from pipeline.join.position import Position
from pipeline.join.windows import Context, Window
from pipeline.model import Action, Formats, Pieces, Reason, Request, Side, Subject, Unusable
from pipeline.output.entry import Entry
from pipeline.worker.local import LocalStore

_OUTCOMES = ("duplicate", "repeat", "ignored", "outside", "joined")
_REJECT_NOT_FOUND = "the commit log says so, but the reject was not found"

Rejects = Mapping[tuple[Side, int, int], Reject]  # by log, partition and offset


class Fate(NamedTuple):
    outcome: str
    error: str | None = None


class Rerun:
    def __init__(
        self,
        job: Job,
        formats: Formats,
        store: LocalStore,
        entry: Entry,
        rejects: Rejects,
        late_from: int | None = None,
    ) -> None:
        """With `late_from`, the window had closed when the action at that offset came."""
        self._job, self._formats, self._rejects, self._late_from = job, formats, rejects, late_from
        self._committed, local = entry.position, store.open(entry)
        self._position = Position.start(actions_from_ms=entry.position.actions_from_ms)
        watched = WatchedFormats(formats, self._build)
        parts = job, watched, local.requests, local.actions, self._position, self
        self._join, self._context = Join(*parts), Context(*parts)
        self._failures: dict[int, Unusable] = {}  # by the request's time
        self._is_forecast = False
        self.fates: dict[tuple[Side, int], Fate] = {}
        self.requests: list[Found] = []
        self.outcomes: list[tuple[Outcome, bool]] = []  # with whether it is only forecast
        # By the request's time: the items that were due an example, and whether the hook kept it.
        self.chosen: dict[int, dict[bytes, bool]] = defaultdict(dict)
        self.skipped: set[int] = set()  # the times of requests whose first actions Kafka had deleted

    def run(self, features: Sequence[Found], actions: Sequence[Found]) -> Rerun:
        """First what the last commit covers. Then the rest, as if nothing more were to come."""
        records, committed = [*features, *actions], self._committed
        for found in filter(self.is_committed, records):
            self._feed(found)
        for request in filter(self.has_closed, self.requests):
            self._close(request)
        both_ms = min(committed.features.clock.now_ms, committed.actions.clock.now_ms)
        self._advance(*[min(both_ms, committed.horizon_ms + self._job.kept_ms)] * 2)
        self._is_forecast = True
        for found in records:
            if not self.is_committed(found):
                self._feed(found)
        for request in sorted(self.requests, key=lambda found: found.time_ms or 0):
            self._close(request)
        while not self._join.finish():
            pass
        for found in actions:
            self._settle(found)
        return self

    @property
    def after_close(self) -> BitMap64:
        """The offsets of actions that were in a window, and came when it had closed."""
        return self._position.late

    def is_committed(self, found: Found) -> bool:
        return found.record.offset < self._committed.of(found.side).offset

    def has_closed(self, request: Found) -> bool:
        return (
            self.is_committed(request)
            and (request.time_ms or 0, request.record.offset) < self._committed.closed
        )

    def window(self, request: Found) -> Window:
        return Window(self._context, b"", (request.time_ms or 0, request.record.offset))

    def request_of(self, found: Found) -> Found | None:
        """The request whose window this action is in."""
        action = Action(b"", found.time_ms or NEVER, 0, b"", b"", (), ())
        return next((request for request in self.requests if self.window(request).fits(action)), None)

    def examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        outcomes = (outcome for pieces in examples for outcome in outcomes_of(self._job, b"".join(pieces)))
        self.outcomes += [(outcome, self._is_forecast) for outcome in outcomes]

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None:
        self.fates[side, offset] = Fate(reason, error)

    def _build(
        self, request: Request, key: bytes, time_ms: int, subjects: Sequence[Subject]
    ) -> Sequence[Pieces | None]:
        if time_ms in self._failures:  # Its cause may have been mended since.
            raise self._failures[time_ms]
        built = request.examples(key, time_ms, subjects)
        for at, subject in enumerate(subjects):
            if not subject.correction:
                self.chosen[time_ms][subject.item] = built[min(at, len(built) - 1)] is not None
        return built

    def _feed(self, found: Found) -> None:
        side, offset, reject = found.side, found.record.offset, self._rejects.get(found.place)
        if fate := self._kept_out(found, reject):
            self.fates[side, offset] = fate
            return
        if side == "features" and found.time_ms is not None and (reject or offset in self._committed.failed):
            failure = Unusable(reject.error, reject.reason) if reject else Unusable(_REJECT_NOT_FOUND)
            self._failures[found.time_ms] = failure
        is_late = reject or offset in self._committed.late or offset == self._late_from
        if side == "actions" and is_late and (request := self.request_of(found)):
            self._close(request)
        before = Counter(self._position.counts)
        self._join.add(side, [found.record], now_ms())
        added = Counter(self._position.counts) - before
        if outcome := next((name for name in _OUTCOMES if added[f"{side}.{name}"]), None):
            self.fates.setdefault((side, offset), Fate(outcome))
        if side == "features" and offset not in self._position.features.skipped:
            self.fates.setdefault((side, offset), Fate("request"))
            self.requests.append(found)
            self._note_skip(found, before)
        if reject:
            self.fates[side, offset] = Fate(reject.reason, reject.error)

    def _kept_out(self, found: Found, reject: Reject | None) -> Fate | None:
        """For a record that the job is known to have passed over, and that could change the others' fate."""
        progress, offset = self._committed.of(found.side), found.record.offset
        if reject:
            is_late = reject.reason == "late"
            was_stored = is_late if found.side == "actions" else not (is_late or offset in progress.skipped)
            return None if was_stored else Fate(reject.reason, reject.error)
        if found.side == "features" and found.time_ms is not None and offset in progress.skipped:
            return Fate("duplicate")
        first_ms, read = self._committed.first_ms, self._committed.counts.get(f"{found.side}.read", 0)
        is_early = first_ms == NEVER or (found.time_ms or NEVER) < first_ms
        if (
            self._job.join.start != "earliest"
            and is_early
            and offset < min(progress.replay_offset, progress.offset - read)
        ):
            return Fate("before_start")
        return None

    def _close(self, request: Found) -> None:
        rules, before = self._job.join, Counter(self._position.counts)
        self._advance(NEVER, (request.time_ms or 0) + rules.window_ms + rules.grace_ms + 1)
        self._note_skip(request, before)

    def _note_skip(self, request: Found, before: Counter[str]) -> None:
        if self._position.counts["features.skipped"] > before["features.skipped"]:
            self.skipped.add(request.time_ms or 0)

    def _advance(self, features_ms: int, actions_ms: int) -> None:
        self._position.features.clock, self._position.actions.clock = Clock(features_ms), Clock(actions_ms)
        while not self._join.advance():
            pass

    def _settle(self, found: Found) -> None:
        """An action that waited was counted among others, so its own outcome is read off the windows."""
        place = found.side, found.record.offset
        fate = self.fates.setdefault(place, Fate("joined" if self.request_of(found) else "outside"))
        if fate.outcome == "no_features" and found.place not in self._rejects:
            if not self.is_committed(found) or found.record.offset in self._committed.waiting:
                self.fates[place] = Fate("waiting")
            elif not self.requests:  # The job has not rejected it, so it had a request that we lack.
                self.fates[place] = Fate("unknown")
