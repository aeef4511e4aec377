"""Asks the cluster how things stand, off the worker's main thread."""

import math
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.kafka.cluster import EMBEDDED, Member
from pipeline.kafka.inputs import Topics
from pipeline.kafka.sampler import Sampler
from pipeline.model import Record, Side
from pipeline.output.compatibility import check_inputs
from pipeline.output.entry import Inputs

_EVERY_S = 0.5
_RETENTION_EVERY_S = 60.0
_TAILS_AT_ONCE = 4
_TAIL_OFFSETS = 4  # The last offsets may be a transaction's markers.


@dataclass(frozen=True)
class Answer:
    asked_s: float
    ends: dict[Side, dict[int, int]]
    tails: list[tuple[Side, int, Record]]  # the last records of other workers' partitions
    members: list[Member] | None
    source_ends: dict[int, int]  # of the users' own action topic, where it is routed
    retentions_s: dict[Side, float]


class Probe:
    def __init__(self, job: Job, topics: Topics, inputs: Inputs) -> None:
        self._job, self._topics, self._inputs = job, topics, inputs
        self._thread = ThreadPoolExecutor(1, "probe")
        self._sampler: Sampler | None = None
        self._future: Future[Answer] | None = None
        self._next_s = 0.0
        self._retentions_s: dict[Side, float] = {}
        self._retentions_due_s = math.inf if inputs.features_id.startswith(EMBEDDED) else 0.0
        self._tailed: dict[tuple[Side, int], int] = {}  # the ends at which tails were read, oldest first

    def poll(self, tails_of: Collection[Side], own: Collection[int]) -> Answer | None:
        """A new answer, if one has come. Raises OSError where the cluster gave none."""
        if self._future is None:
            if time.monotonic() >= self._next_s:
                self._next_s = time.monotonic() + _EVERY_S
                self._future = self._thread.submit(self._ask, set(tails_of), set(own))
        elif self._future.done():
            future, self._future = self._future, None
            return future.result()
        return None

    def close(self) -> None:
        self._thread.shutdown()
        if self._sampler:
            self._sampler.close()

    def _ask(self, tails_of: set[Side], own: set[int]) -> Answer:
        asked_s, cluster = time.monotonic(), self._topics.cluster
        check_inputs(self._job, self._inputs, self._topics.describe())
        partitions = range(self._inputs.partitions)
        ends = {
            side: cluster.high_watermarks(topic, partitions) for side, topic in self._topics.names.items()
        }
        source_ends = {}
        if source := self._job.actions.source_topic:
            count = self._topics.unrouted().require("actions").partitions
            source_ends = cluster.high_watermarks(source, range(count))
        moved = [
            (side, partition)
            for side in tails_of - ({"actions"} if source_ends else set())  # Heartbeats tell of the others.
            for partition, end in ends[side].items()
            if partition not in own and end != self._tailed.get((side, partition), 0)
        ]
        turns = {place: turn for turn, place in enumerate(self._tailed)}
        tails = []
        for side, partition in sorted(moved, key=lambda place: turns.get(place, -1))[:_TAILS_AT_ONCE]:
            tails += [(side, partition, record) for record in self._tail(side, partition)]
            self._tailed.pop((side, partition), None)
            self._tailed[side, partition] = ends[side][partition]
        members = cluster.members(self._job.name) if self._job.store.standbys else None
        return Answer(asked_s, ends, tails, members, source_ends, self._retentions())

    def _retentions(self) -> dict[Side, float]:
        if time.monotonic() >= self._retentions_due_s:
            self._retentions_due_s = time.monotonic() + _RETENTION_EVERY_S
            with suppress(Failure):  # The job can do without the right to describe configs.
                self._retentions_s = {
                    side: min(map(self._retention_s, {topic, self._topics.unrouted().names[side]}))
                    for side, topic in self._topics.names.items()
                }
        return self._retentions_s

    def _retention_s(self, topic: str) -> float:
        retention_ms = int(self._topics.cluster.topic_config(topic)["retention.ms"])
        return math.inf if retention_ms < 0 else retention_ms / 1000

    def _tail(self, side: Side, partition: int) -> list[Record]:
        self._sampler = self._sampler or Sampler(self._job.kafka)
        topic = self._topics.names[side]
        low, end = self._topics.cluster.bounds(topic, [partition])[partition]
        return list(self._sampler.read(topic, partition, max(low, end - _TAIL_OFFSETS), end))
