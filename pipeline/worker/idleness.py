"""Moves the clocks of logs that have nothing to read, so that windows close when traffic stops."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.job import Job
from pipeline.join.clock import NEVER, Clock
from pipeline.model import SIDES, Side
from pipeline.worker.partition import Partition
from pipeline.worker.routed import IdleSources

TWIN: Mapping[Side, Side] = {"features": "actions", "actions": "features"}

# A longer gap between two answers means that the broker or this worker was away, which is not idleness.
_MAX_GAP_S = 3.0


@dataclass
class _Stretch:
    """A time through which the broker has kept confirming that a log is read to its end."""

    since_s: float
    last_ms: int  # the log's last reading, to notice a new record
    free_ms: int  # where its clock would be if nothing held it
    # What the other logs showed a moment ago. They count only if this one has stayed idle since.
    sampled_s: float
    twin_ms: int
    topic_ms: int


class Idleness:
    def __init__(self, job: Job) -> None:
        self._rules = job.join
        self._is_routed = bool(job.actions.source_topic)
        self._grace_s = job.join.grace_ms / 1000
        self._settle_s = min(max(self._grace_s, 0.5), 5.0)
        self._sources = IdleSources(self._settle_s)
        self._stretches: dict[tuple[Partition, Side], _Stretch] = {}
        self._ends: Mapping[Side, Mapping[int, int]] = {}
        self._answered_s = float("-inf")
        self._answering_since_s = 0.0
        self._moved_s = dict.fromkeys(SIDES, float("-inf"))  # when each topic was last seen to get a message
        self._heard: dict[Side, tuple[int, float]] = {}  # each topic's newest time, and when it last changed
        self.tails_ms: dict[Side, dict[int, int]] = {
            side: {} for side in SIDES
        }  # each partition's last reading
        self.waits_for: set[Side] = set()  # topics whose newest time holds a clock
        self.silent: set[Side] = set()  # those of them that the other topic has gone on without

    def update(
        self, ends: Mapping[Side, Mapping[int, int]], asked_s: float, partitions: list[Partition], now_ms: int
    ) -> None:
        """Takes the high watermarks of the users' two topics, as asked for after the last update."""
        was_away = asked_s - self._answered_s > _MAX_GAP_S
        if was_away:
            self._answering_since_s = asked_s
        for side in SIDES:
            if not was_away and ends[side] != self._ends[side]:
                self._moved_s[side] = asked_s
            self.tails_ms[side] |= {p.number: p.join.position.of(side).clock.last_ms for p in partitions}
            newest_ms = max(self.tails_ms[side].values(), default=NEVER)
            if side not in self._heard or newest_ms != self._heard[side][0]:
                self._heard[side] = (newest_ms, asked_s)
        self._ends, self._answered_s = ends, asked_s
        if self._is_routed:
            self._sources.update(ends["actions"], asked_s, partitions, was_away)
        before, self._stretches = {} if was_away else self._stretches, {}
        self.waits_for, self.silent = set(), set()
        for partition in partitions:
            for side in SIDES:
                if self._is_at_end(partition, side):
                    self._idle(partition, side, before.get((partition, side)), now_ms)

    def _is_at_end(self, partition: Partition, side: Side) -> bool:
        if side == "actions" and self._is_routed:
            return not partition.awaits_router
        return partition.cursor[side] >= self._ends[side][partition.number]

    def _idle(self, partition: Partition, side: Side, stretch: _Stretch | None, now_ms: int) -> None:
        position, at_s = partition.join.position, self._answered_s
        clock, twin_ms, topic_ms = (
            position.of(side).clock,
            position.of(TWIN[side]).clock.now_ms,
            self._heard[side][0],
        )
        if stretch is None or stretch.last_ms != clock.last_ms:
            stretch = _Stretch(at_s, clock.last_ms, clock.now_ms, at_s, twin_ms, topic_ms)
        self._stretches[partition, side] = stretch
        if at_s - stretch.sampled_s >= self._settle_s:
            self._run(stretch, clock, side)
            clock.raise_to(min(stretch.free_ms, now_ms, stretch.topic_ms if self._is_held(side) else now_ms))
            stretch.sampled_s, stretch.twin_ms, stretch.topic_ms = at_s, twin_ms, topic_ms
        if stretch.free_ms == NEVER:
            partition.seal_hint_ms = min(self._heard[either][0] for either in SIDES)
            self.waits_for.add(side)
        elif self._is_held(side) and stretch.free_ms > topic_ms:
            self.waits_for.add(side)
            if self._moved_s[TWIN[side]] - self._heard[side][1] > self._grace_s + self._settle_s:
                self.silent.add(side)

    def _run(self, stretch: _Stretch, clock: Clock, side: Side) -> None:
        """An idle clock catches up with its twin, then runs at the speed of the wall clock."""
        at_s = self._answered_s
        if (start_ms := max(stretch.free_ms, stretch.twin_ms)) != NEVER:
            stretch.free_ms = start_ms + round((at_s - stretch.sampled_s) * 1000)
        # The last requests before a silence have nothing after them to confirm their times, and their
        # windows must close. An actions clock needs no such trust, as it catches up with the features.
        trusts = side == "features" or stretch.free_ms == NEVER
        if trusts and clock.unconfirmed and at_s - stretch.since_s >= self._grace_s:
            jump_ms = max(clock.unconfirmed)[0] + round((at_s - stretch.since_s) * 1000)
            stretch.free_ms = max(stretch.free_ms, jump_ms)

    def _is_held(self, side: Side) -> bool:
        """While the other topic flows, a clock stops at its own topic's newest time: a logger may be down."""
        quiet_s = self._answered_s - max(self._moved_s[TWIN[side]], self._answering_since_s)
        twin_flows = quiet_s < max(self._grace_s, _MAX_GAP_S)
        return twin_flows and (self._answered_s - self._heard[side][1]) * 1000 < self._rules.silence_limit_ms
