"""A worker's main loop, for as long as its store stays open."""

import time
from collections import Counter
from collections.abc import Callable

from pipeline.join.clock import NEVER
from pipeline.join.core import clock_reading
from pipeline.join.first_records import FirstRecords
from pipeline.kafka.cluster import TIMEOUT_S
from pipeline.kafka.group import Group
from pipeline.kafka.inputs import Topics, deleted_offsets, lost_end, time_of
from pipeline.kafka.placement import Placement
from pipeline.metrics.status import Status, combined
from pipeline.model import SIDES, Side
from pipeline.output.compatibility import check_inputs
from pipeline.routing.envelope import is_heartbeat
from pipeline.worker.holdings import Holdings
from pipeline.worker.idleness import Idleness
from pipeline.worker.partition import Partition, Shared
from pipeline.worker.plan import Plan
from pipeline.worker.probe import Answer, Probe
from pipeline.worker.room import Room
from pipeline.worker.routed import release_finished_sources
from pipeline.worker.status import Progress, store_status

_WAIT_S = 0.005
_TEND_S = 0.02
_TEND_PARTITIONS = 16
_REPORT_S = 0.25
_DONE_S = 0.1
_CLOSING_S = 0.05  # the longest that one partition's closing windows keep the loop


class Loop:
    def __init__(
        self, plan: Plan, shared: Shared, topics: Topics, group: Group, probe: Probe, holdings: Holdings
    ) -> None:
        self._plan, self._shared, self._topics = plan, shared, topics
        self._group, self._probe, self._holdings = group, probe, holdings
        self._idleness, self._room = Idleness(plan.job), Room(plan.job, plan.workers)
        self._first = {side: FirstRecords(plan.job, shared.formats, side) for side in SIDES if plan.is_new}
        self._placement = Placement(plan.job, shared.formats, plan.inputs.partitions, has_begun=True)
        self._progress = Progress(plan.job)
        self._closing: set[Partition] = set()  # those with more windows due
        self._answer: Answer | None = None
        self._reported_offsets: list[tuple[str, int, int]] = []

    def run(self, should_stop: Callable[[], bool], report: Callable[[Status], None]) -> None:
        tend_s = report_s = done_s = 0.0
        was_busy = False
        while not should_stop():
            if self._closing:  # Reading more would only add to what the store has to hold.
                for partition in list(self._closing):
                    with self._holdings.guard(partition):
                        self._advance(partition)
            else:
                was_busy = self._read("actions", 0) | self._read("features", 0 if was_busy else _WAIT_S)
            if (now_s := time.monotonic()) >= tend_s:
                tend_s = now_s + self._tend_period_s()
                self._tend()
                if now_s >= report_s:
                    report_s = now_s + _REPORT_S
                    report(self.status())
                if self._plan.ends and now_s >= done_s:
                    done_s = now_s + _DONE_S
                    if self._holdings.is_done():
                        return

    def status(self) -> Status:
        holdings, answer, progress = self._holdings, self._answer, self._progress
        own = Status(holdings.past_counts, Counter({f"silent.{side}": 1 for side in self._idleness.silent}))
        own.gauges["ready"] = int(holdings.is_ready())
        if answer:
            own.lowest = {f"retention_s.{side}": seconds for side, seconds in answer.retentions_s.items()}
        progress.ends = self._plan.ends or (answer.ends if answer else {})
        progress.source_ends = self._plan.source_ends or (answer.source_ends if answer else {})
        partitions = progress.status(holdings.partitions.values())
        return combined([own, holdings.problems.status(), store_status(self._shared.store), partitions])

    def _tend_period_s(self) -> float:
        """Tending visits every partition, so with many it comes less often, as far as the roll allows."""
        spread_s = _TEND_S * len(self._holdings.partitions) / _TEND_PARTITIONS
        return max(_TEND_S, min(spread_s, self._plan.job.output.roll_ms / 5000, _DONE_S))

    def _read(self, side: Side, wait_s: float) -> bool:
        got_any = False
        for partition, batch, reached in self._holdings.intake.poll(side, wait_s):
            got_any = True
            with self._holdings.guard(partition):
                if (first := self._first.get(side)) and not first.passed:
                    first.see(record for record in batch.records if not is_heartbeat(record))
                self._placement.sample(side, partition.number, batch.records)
                partition.feed(side, batch.records, reached, time.time_ns() // 10**6)
                if batch.is_gone:
                    self._skip_lost(partition, side)
                self._advance(partition)
        return got_any

    def _advance(self, partition: Partition) -> None:
        self._closing.discard(partition)
        entry = partition.entry
        if not (self._holdings.holds(partition) and partition.is_live and entry and entry.state == "running"):
            return
        if self._plan.source_ends:
            release_finished_sources(partition, self._plan.source_ends, self._plan.made_ms)
        at_end = partition.wanted("features") is None and partition.wanted("actions") is None
        deadline_s = time.monotonic() + _CLOSING_S
        while not partition.advance(to_the_end=at_end and self._plan.close_windows):
            if time.monotonic() > deadline_s:
                self._closing.add(partition)
                break
        if at_end and partition not in self._closing:
            partition.commit(self._plan.final_state)
        else:
            partition.commit_if_due(hurry=self._holdings.intake.shortage is not None)

    def _tend(self) -> None:
        holdings = self._holdings
        shortage = self._room.shortage(self._shared.store, holdings.partitions.values())
        holdings.intake.shortage = shortage
        if shortage:
            why = "is on a disk that is nearly full" if shortage == "disk" else "has reached its max_size"
            holdings.problems.note("disk", f"Not reading features, because {self._shared.store.path} {why}.")
        holdings.update()
        live = [partition for partition in holdings.partitions.values() if partition.is_live]
        try:
            if answer := self._probe.poll(self._idleness.waits_for, [partition.number for partition in live]):
                self._take(answer, live)
        except OSError as error:
            holdings.problems.note("kafka", f"Waiting for {error}", 3 * TIMEOUT_S)
        for partition in live:
            with holdings.guard(partition):
                self._advance(partition)

    def _take(self, answer: Answer, live: list[Partition]) -> None:
        self._answer, now_ms = answer, time.time_ns() // 10**6
        offsets = [
            (topic, partition.number, partition.entry.position.of(side).offset)
            for partition in live
            if partition.entry
            for side, topic in self._topics.names.items()
        ]
        if offsets != self._reported_offsets:
            self._group.report(offsets)
            self._reported_offsets = offsets
        if self._plan.ends:
            return
        if answer.members is not None:
            self._holdings.standbys.update(answer.members)
        for side, number, record in answer.tails:
            if (time_ms := time_of(self._shared.formats, side, record)) is not None:
                self._idleness.tails_ms[side][number] = clock_reading(time_ms, record, now_ms)
        ends = dict(answer.ends)
        if answer.source_ends:
            ends["actions"] = answer.source_ends
        self._idleness.update(ends, answer.asked_s, live, now_ms)
        for side in self._idleness.silent:
            topic = self._topics.unrouted().names[side]
            text = f'Topic "{topic}" is silent while the other flows, so its clock is held.'
            self._holdings.problems.note("silence", text, subject=side)

    def _skip_lost(self, partition: Partition, side: Side) -> None:
        """Kafka does not have the offset that the partition needs next."""
        self._holdings.intake.stop(side, partition.number)
        check_inputs(self._plan.job, self._plan.inputs, self._topics.describe())
        topic, number, offset = self._topics.names[side], partition.number, partition.cursor[side]
        low, end = self._topics.cluster.bounds(topic, [number])[number]
        if offset > end:
            raise lost_end(topic, number, offset, end)
        if offset >= low:
            return
        has_begun = partition.join.position.counts[f"{side}.read"] > 0
        deleted_offsets(topic, number, offset, low, self._plan.accept_data_loss or not has_begun)
        partition.skip_lost(
            side, low, self._topics.first_action_ms(number, low) if side == "actions" else NEVER
        )
