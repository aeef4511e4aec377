"""One partition on one worker: its join, its store and its commit log, with no Kafka in it.

    follow   read the last entry, and replay the logs up to it. A standby does no more than this
    claim    add an entry as the owner, and replay what the former owner committed meanwhile
    live     join new records, and commit

Whatever goes wrong, the way on is the same: drop this object, and follow the log again.
"""

import copy
import logging
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.core import Join
from pipeline.join.position import Position
from pipeline.metrics.tallies import COMMIT_DURATION, EXAMPLE_AGE, TALLIES
from pipeline.model import SIDES, Formats, Pieces, Reason, Record, Side
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import Fenced, Staging
from pipeline.output.entry import Entry, State
from pipeline.output.periods import Periods
from pipeline.output.rejects import reject_line
from pipeline.quality.summarizer import Summarizer
from pipeline.worker.checkpoints import Checkpoints
from pipeline.worker.local import LocalPartition, LocalStore

log = logging.getLogger(__name__)

_NO_END = 2**63
_SLICE = 256  # records between two looks at the staged size, as each may bring a large example
_AGE_STEP_MS = 20
_EARLY_COMMIT_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Shared:
    """What a worker's partitions have in common."""

    job: Job
    formats: Formats
    store: LocalStore
    executor: Executor  # does all that may wait for the output
    source: Callable[[Side, int, int], Mapping[str, object]]  # where a partition's offset is, for a reject
    monotonic: Callable[[], float] = time.monotonic
    reasons_logged: set[tuple[Side, Reason]] = field(default_factory=set)


class Partition:
    def __init__(
        self, shared: Shared, number: int, log: CommitLog, ends: Mapping[Side, int] | None = None
    ) -> None:
        self._shared, self._job, self._log = shared, shared.job, log
        self._periods = Periods(shared.job.output.partition_by)
        self._task: tuple[Future[Any], Callable[[Any], None]] | None = None
        self._local: LocalPartition | None = None
        self._staging: Staging | None = None
        self._summarizer: Summarizer | None = None  # of what is staged
        self._changed_s: float | None = None  # when the oldest uncommitted change was made
        self._committing_s: float | None = None  # the same, of the commit under way
        self._staged: Counter[int] = Counter()  # examples by their time, in steps
        self._checkpoints = Checkpoints(shared.executor, shared.monotonic)
        self._read_bytes = 0
        self._actions_from_ms = NEVER
        self.number = number
        self.ends = ends or dict.fromkeys(SIDES, _NO_END)
        self.cursor: dict[Side, int] = dict.fromkeys(SIDES, 0)  # the next offsets to read
        self.entry: Entry | None = None  # the last one read, or written or being written
        self.claimed_counts: Mapping[str, int] = {}
        self.has_followed = self.is_owned = False
        self.awaits_router = bool(shared.job.actions.source_topic)  # for actions that are in their own topic
        self.seal_hint_ms = NEVER  # for a partition that has no records, and so no clock
        self.join: Join

    @property
    def is_busy(self) -> bool:
        return self._task is not None or self._checkpoints.is_busy

    @property
    def is_restoring(self) -> bool:
        return self.entry is not None and self.records_to_restore > 0

    @property
    def records_to_restore(self) -> int:
        position = self.join.position
        return (
            position.features.offset
            - self.cursor["features"]
            + position.actions.offset
            - self.cursor["actions"]
        )

    @property
    def is_live(self) -> bool:
        return self.is_owned and not self.is_restoring

    @property
    def uncommitted_s(self) -> float:
        since_s = self._changed_s if self._committing_s is None else self._committing_s
        return 0.0 if since_s is None else self._shared.monotonic() - since_s

    def wanted(self, side: Side) -> int | None:
        """The offset from which records of this log are needed now."""
        return self.cursor[side] if self.entry and self.cursor[side] < self._stop(side) else None

    def follow(self) -> None:
        """For an owner, finds out whether it still is one."""
        self._start(self._log.latest, self._check_claim if self.is_owned else self._adopt)

    def claim(self, start: Callable[[], Position]) -> None:
        self._start(lambda: self._log.claim(start), self._own)

    def settle(self, block: bool = False) -> None:
        """Takes in the result of the last follow, claim or commit. Raises what that raised."""
        if self._task and (block or self._task[0].done()):
            future, then = self._task
            result = future.result()
            self._task = None
            then(result)
        self._checkpoints.settle(block)

    def feed(self, side: Side, records: Sequence[Record], reached: int, now_ms: int) -> None:
        """Takes the records from `wanted` up to `reached`. Those that are not needed yet are dropped."""
        reached = min(reached, self._stop(side))
        if records and records[-1].offset >= reached:
            records = records[: bisect_left(records, reached, key=attrgetter("offset"))]
        if reached <= self.cursor[side]:
            return
        if self.is_restoring:
            self.join.replay(side, records)
            self.cursor[side] = reached
            self._save(self.cursor)
            return
        for start in range(0, len(records), _SLICE):
            self._note_change()
            self.join.add(side, records[start : start + _SLICE], now_ms)
            self.cursor[side] = self.join.position.of(side).offset
            self._make_room()
        self._note_change()
        self.cursor[side] = self.join.position.of(side).offset = reached
        self._read_bytes += len(records) * len(records[0].value or b"") if records else 0

    def skip_lost(self, side: Side, offset: int, actions_from_ms: int) -> None:
        """Goes on from `offset`, as the log no longer has what is before it."""
        position = self.join.position
        position.actions_from_ms = self._actions_from_ms = max(position.actions_from_ms, actions_from_ms)
        self.feed(side, (), offset, 0)

    def advance(self, to_the_end: bool = False) -> bool:
        """Closes some of the windows that are due. False while more remain."""
        done = self.join.advance() and (not to_the_end or self.join.finish())
        self._make_room()
        return done

    def commit_if_due(self, hurry: bool = False) -> None:
        if self._task or self.entry is None:
            return
        self._save(self._committed_offsets(self.entry))  # The last commit may have come too soon for one.
        # The store drops old records only after a commit, and a backlog brings hours of them in one roll.
        freed_ms = self.join.position.horizon_ms - self.entry.position.horizon_ms
        if self._changed_s is None:
            if self._has_aged() or (hurry and freed_ms):
                self._note_change()
            return
        roll_ms = self._job.output.roll_ms
        waited_ms = (self._shared.monotonic() - self._changed_s) * 1000
        frees_room = self._read_bytes >= _EARLY_COMMIT_BYTES and freed_ms > self._job.store.ttl_ms // 8
        if hurry or frees_room or waited_ms >= roll_ms - min(roll_ms / 4, 1000):
            self.commit()

    def commit(self, state: State = "running") -> None:
        self.settle(block=True)
        previous, staging = self.entry, self._staging
        assert previous and staging, "only an owner commits"
        position = self.join.position.snapshot(self._job.join.early_ms)
        entry = self._log.next_entry(previous, position, self._sealed_ms(state), staging.seal(), state)
        # Always set, or it would carry on those of the entry before.
        entry = replace(entry, summaries=self._summarizer.seal(entry) if self._summarizer else ())
        self.entry = entry
        self._stage(entry)
        self._committing_s, self._changed_s, self._read_bytes = self._changed_s, None, 0
        staged, self._staged = self._staged, Counter()

        def publish() -> tuple[float, float]:
            started_s = time.monotonic()
            self._log.commit(entry, previous, staging)
            return time.monotonic() - started_s, time.time()

        self._start(publish, lambda times_s: self._committed(entry, staged, *times_s))

    def close(self, save: bool) -> None:
        """Drops what is uncommitted. With `save`, spares the next start a replay."""
        if self._task:
            self._task[0].exception()  # Waits, so that no two tasks of a partition ever overlap.
        self._checkpoints.abandon()
        if self._staging:
            self._staging.discard()
        self._log.destination.release(self.number)
        if save and self.entry and not self._task:
            self._save(self._committed_offsets(self.entry), now=True)
            self._checkpoints.settle(block=True)

    def examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        assert self._staging, "only an owner writes"
        self._note_change()
        self._staging.add_examples(time_ms, examples)
        if self._summarizer:
            self._summarizer.add_examples(time_ms, examples)
        self._staged[time_ms // _AGE_STEP_MS] += len(examples)

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None:
        assert self._staging, "only an owner writes"
        self._note_change()
        source = self._shared.source(side, self.number, offset)
        if (side, reason) not in self._shared.reasons_logged:
            self._shared.reasons_logged.add((side, reason))
            log.warning("The first of the %s to be rejected as %s, at %s: %s", side, reason, source, error)
        line = reject_line(reason, error, source, payload, self._log.destination.max_reject_bytes)
        self._staging.add_reject(time.time_ns() // 10**6, line)

    def _start[T](self, task: Callable[[], T], then: Callable[[T], None]) -> None:
        assert self._task is None, "one task at a time keeps the log in order"
        self._task = (self._shared.executor.submit(task), then)

    def _stop(self, side: Side) -> int:
        return self.ends[side] if self.is_live else self.join.position.of(side).offset

    def _adopt(self, entry: Entry | None) -> None:
        self.has_followed = True
        if entry is None or (self.entry and self.entry.nonce == entry.nonce):
            return
        if self._local is None or self._local.checkpoint.origin != entry.origin:
            self._checkpoints.abandon()
            self._local = self._shared.store.open(entry)
            self.cursor = dict(self._local.checkpoint.offsets)
        position = copy.deepcopy(entry.position)
        position.actions_from_ms = max(position.actions_from_ms, self._actions_from_ms)
        self.cursor = {side: max(self.cursor[side], position.of(side).replay_offset) for side in SIDES}
        self.join = Join(
            self._job, self._shared.formats, self._local.requests, self._local.actions, position, self
        )
        TALLIES["restores"] += self.entry is None and self.records_to_restore > 0
        self.entry = entry
        self._local.view.committed(entry, is_owner=False)
        self._local.drop_before(position.horizon_ms)

    def _own(self, entry: Entry) -> None:
        self._adopt(entry)
        assert self._local
        self._local.view.committed(entry, is_owner=True)
        self._stage(entry)
        self.claimed_counts = entry.position.counts
        self.is_owned = True

    def _stage(self, previous: Entry) -> None:
        self._staging = self._log.destination.stage(previous)
        self._summarizer = Summarizer(self._job, previous.position) if self._job.monitor else None

    def _check_claim(self, latest: Entry | None) -> None:
        if not (latest and self.entry and latest.nonce == self.entry.nonce):
            raise Fenced

    def _committed(self, entry: Entry, staged: Counter[int], took_s: float, published_s: float) -> None:
        assert self._local
        self._committing_s = None
        COMMIT_DURATION.observe(took_s)
        for step, count in staged.items():
            EXAMPLE_AGE.observe(published_s - step * _AGE_STEP_MS / 1000, count)
        self._save(self._committed_offsets(entry), now=entry.state != "running")
        self._local.view.committed(entry, is_owner=True)
        # Last, because recovery from the previous entry still needs what this drops.
        self._local.drop_before(entry.position.horizon_ms)

    def _committed_offsets(self, entry: Entry) -> dict[Side, int]:
        return {side: min(self.cursor[side], entry.position.of(side).offset) for side in SIDES}

    def _save(self, offsets: dict[Side, int], now: bool = False) -> None:
        if self._local:
            self._checkpoints.begin(self._local, offsets, now)

    def _make_room(self) -> None:
        """A slow output stops the partition here, so what is staged stays bounded."""
        if summarizer := self._summarizer:
            summarizer.add_actions(self.join.position)
        if (self._staging and self._staging.is_full) or (summarizer and summarizer.is_full):
            self.commit()

    def _note_change(self) -> None:
        if self._changed_s is None:
            self._changed_s = self._shared.monotonic()

    def _has_aged(self) -> bool:
        """Whether the clocks alone have done something worth a commit."""
        assert self.entry
        position, committed = self.join.position, self.entry.position
        oldest_needed_ms = {
            "features": position.horizon_ms,
            "actions": position.horizon_ms - self._job.join.early_ms,
        }
        return (
            self._sealed_ms("running") > self.entry.sealed_ms
            or position.counts != committed.counts
            or any(
                len(marks := position.of(s).marks) > 1 and marks[1][1] < oldest_needed_ms[s] for s in SIDES
            )
        )

    def _sealed_ms(self, state: State) -> int:
        position, rules, periods = self.join.position, self._job.join, self._periods
        if periods.length_ms is None or self.entry is None or self._job.output.topic:
            return NEVER
        newest_ms = max(position.features.newest_ms, position.actions.newest_ms)
        if state == "complete":
            return periods.start_of(max(newest_ms, self.entry.sealed_ms)) + periods.length_ms
        clocks_ms = min(position.features.clock.now_ms, position.actions.clock.now_ms)
        through_ms = (
            (self.seal_hint_ms if newest_ms == NEVER else clocks_ms) - rules.window_ms - rules.grace_ms
        )
        if rules.emit == "on_close" and newest_ms != NEVER:
            through_ms = min(through_ms, position.closed[0])
        return max(periods.start_of(through_ms), NEVER)
