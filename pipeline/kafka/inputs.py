"""The job's two topics: whether they can be joined, and where a new job starts in them."""

import difflib
import time
from contextlib import closing, suppress
from itertools import islice

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.first_records import FIRST_RECORDS, FirstRecords
from pipeline.join.position import Position
from pipeline.kafka.cluster import Cluster, Topic
from pipeline.kafka.sampler import Sampler
from pipeline.model import SIDES, Action, Formats, Record, Side, Unusable
from pipeline.output.entry import Inputs


def time_of(formats: Formats, side: Side, record: Record) -> int | None:
    with suppress(Unusable):
        if side == "features":
            return formats.identify(record)[1]
        action = formats.action(record)
        return action.time_ms if isinstance(action, Action) else action
    return None


class Topics:
    def __init__(self, job: Job, formats: Formats) -> None:
        self._job, self._formats = job, formats
        self.cluster = Cluster(job.kafka)
        self.names: dict[Side, str] = {"features": job.features.topic, "actions": job.actions.topic}

    def describe(self) -> Inputs:
        """Raises Failure unless both topics exist and pair up."""
        features, actions = (self._require(side) for side in SIDES)
        if features.partitions != actions.partitions:
            raise Failure(
                f'{self._job.path.name}: topic "{self.names["actions"]}" has '
                f"{actions.partitions} partitions and "
                f'"{self.names["features"]}" has {features.partitions}, so matching records would not meet.\n'
                "Write both logs by the same key to topics with the same number of partitions."
            )
        return Inputs(features.partitions, features.id, actions.id)

    def ends(self, partitions: int) -> dict[Side, dict[int, int]]:
        bounds = {side: self.cluster.bounds(topic, range(partitions)) for side, topic in self.names.items()}
        return {side: {partition: end for partition, (_, end) in bounds[side].items()} for side in SIDES}

    def check_first_records(self, partitions: int) -> None:
        """Stops a new job that could read none of what it will start with, before it commits anything."""
        with closing(Sampler(self._job.kafka)) as sampler:
            for side, topic in self.names.items():
                stretches = [
                    (partition, self._start_offset(side, partition, low, end), end)
                    for partition, (low, end) in self.cluster.bounds(topic, range(partitions)).items()
                ]
                share = -(-FIRST_RECORDS // max(1, sum(start < end for _, start, end in stretches)))
                sample = (r for stretch in stretches for r in islice(sampler.read(topic, *stretch), share))
                with closing(sample):
                    FirstRecords(self._job, self._formats, side).see(sample, are_all=True)

    def start(self, partition: int) -> Position:
        """Where a partition that has no commit begins."""
        bounds = {
            side: self.cluster.bounds(topic, [partition])[partition] for side, topic in self.names.items()
        }
        features, actions = (self._start_offset(side, partition, *bounds[side]) for side in SIDES)
        # A start at a time reaches back far enough in the actions, unless they have been deleted.
        reaches_back = isinstance(self._job.join.start, int) and actions > bounds["actions"][0]
        is_whole = actions == 0 or reaches_back
        return Position.start(
            features, actions, NEVER if is_whole else self.first_action_ms(partition, actions)
        )

    def first_action_ms(self, partition: int, offset: int) -> int:
        """The time of the first action from this offset on; the present where there is none."""
        topic = self.names["actions"]
        _, end = self.cluster.bounds(topic, [partition])[partition]
        now_ms = time.time_ns() // 10**6
        with (
            closing(Sampler(self._job.kafka)) as sampler,
            closing(sampler.read(topic, partition, offset, end)) as log,
        ):
            times_ms = (time_of(self._formats, "actions", record) for record in log)
            return next((ms for ms in times_ms if ms is not None and ms <= now_ms), now_ms)

    def _start_offset(self, side: Side, partition: int, low: int, end: int) -> int:
        rules = self._job.join
        if not isinstance(rules.start, int):
            return low if rules.start == "earliest" else end
        lead_ms = 0 if side == "features" else rules.early_ms + rules.grace_ms
        offset = self.cluster.offset_at(self.names[side], partition, rules.start - lead_ms)
        return end if offset is None else offset

    def _require(self, side: Side) -> Topic:
        name = self.names[side]
        if topic := self.cluster.topic(name):
            return topic
        near = difflib.get_close_matches(name, set(self.cluster.topic_names()) - set(self.names.values()), 1)
        fix = (
            f'Did you mean "{near[0]}"? Otherwise create it.'
            if near
            else f"Create it, or mend `topic` under [{side}]."
        )
        raise Failure(f'{self._job.path.name}: topic "{name}" does not exist.\n{fix}')
