"""The job's two topics: whether they can be joined, and where a new job starts in them."""

import difflib
import logging
import time
from contextlib import closing, suppress
from functools import partial
from itertools import islice

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.first_records import FIRST_RECORDS, FirstRecords
from pipeline.join.position import Position
from pipeline.kafka.cluster import Cluster, Topic
from pipeline.kafka.placement import Placement
from pipeline.kafka.sampler import Sampler
from pipeline.model import Action, Formats, Record, Side, Unusable
from pipeline.output.entry import Inputs

log = logging.getLogger(__name__)


def lost_end(topic: str, partition: int, offset: int, end: int) -> Failure:
    return Failure(
        f'"{topic}" [{partition}] ends at offset {end}, but this job has read up to {offset}: '
        "Kafka has lost records.\n"
        "Start a new job: give it another name, store and output, and set `start` under [join]."
    )


def deleted_offsets(topic: str, partition: int, offset: int, low: int, is_accepted: bool) -> None:
    """Raises Failure unless the job may go on without them."""
    which = f'offsets {offset} to {low - 1} of "{topic}" [{partition}]'
    if not is_accepted:
        raise Failure(
            f"Kafka has deleted {which}, which the job still needs.\n"
            "To go on without them, run it once with --accept-data-loss. Then raise the topic's retention."
        )
    log.warning("Going on without %s, which Kafka has deleted.", which)


def time_of(formats: Formats, side: Side, record: Record) -> int | None:
    with suppress(Unusable):
        if side == "features":
            return formats.identify(record)[1]
        action = formats.action(record)
        return action.time_ms if isinstance(action, Action) else action
    return None


class Topics:
    def __init__(self, job: Job, formats: Formats, cluster: Cluster | None = None) -> None:
        self._job, self._formats = job, formats
        self.cluster = cluster or Cluster(job.kafka)
        self.names: dict[Side, str] = {"features": job.features.topic, "actions": job.actions.topic}

    def describe(self) -> Inputs:
        """Raises Failure unless both logs exist and pair up. A routed topic may be still to come."""
        features, job = self.require("features"), self._job
        if job.actions.source_topic:
            routed = self.cluster.topic(job.actions.topic) or Topic("", features.partitions)
            # Offsets in both topics are part of a commit.
            actions = Topic(f"{routed.id} from {self.unrouted().require('actions').id}", routed.partitions)
            fix = "Start a new job, with another name and a routed topic that it can create."
        else:
            actions, fix = self.require("actions"), "Set route = true under [actions]."
        if features.partitions != actions.partitions:
            raise Failure(
                f'{job.path.name}: topic "{job.actions.topic}" has {actions.partitions} partitions and '
                f'"{job.features.topic}" has {features.partitions}, so matching records would not meet.\n'
                f"{fix}"
            )
        return Inputs(features.partitions, features.id, actions.id)

    def unrouted(self) -> Topics:
        return Topics(self._job.unrouted, self._formats, self.cluster)

    def ends(self, side: Side) -> dict[int, int]:
        bounds = self.cluster.bounds(self.names[side], range(self.require(side).partitions))
        return {partition: end for partition, (_, end) in bounds.items()}

    def check_first_records(self) -> None:
        """Stops a new job that cannot read its logs, or whose keys do not meet, before any commit."""
        logs = self.unrouted()
        placement = Placement(self._job, self._formats, self.require("features").partitions)
        with closing(Sampler(self._job.kafka)) as sampler:
            for side, topic in logs.names.items():
                stretches = logs._first_stretches(side)
                share = -(-FIRST_RECORDS // max(1, len(stretches)))
                sample = (r for stretch in stretches for r in islice(sampler.read(topic, *stretch), share))
                with closing(sample):
                    FirstRecords(self._job, self._formats, side).see(sample, are_all=True)
                if side == "features" or not self._job.actions.source_topic:
                    placement.see_first(side, stretches, partial(sampler.read, topic))

    def start(self, partition: int) -> Position:
        """Where a partition that has no commit begins."""
        bounds = self.cluster.bounds(self.names["features"], [partition])[partition]
        features = self._start_offset("features", partition, *bounds)
        return Position.start(features, *self.start_of_actions(partition))

    def start_of_actions(self, partition: int) -> tuple[int, int]:
        """The first offset to read, and the time before which actions are missing."""
        low, end = self.cluster.bounds(self.names["actions"], [partition])[partition]
        # A routed topic holds only what the router has read, from the job's start on.
        offset = low if self._job.actions.source_topic else self._start_offset("actions", partition, low, end)
        # A start at a time reaches back far enough in the actions, unless they have been deleted.
        is_whole = offset == 0 or (isinstance(self._job.join.start, int) and offset > low)
        return offset, NEVER if is_whole else self.first_action_ms(partition, offset)

    def first_action_ms(self, partition: int, offset: int) -> int:
        """The time of the first action from this offset on; the present where there is none."""
        topic = self.names["actions"]
        _, end = self.cluster.bounds(topic, [partition])[partition]
        now_ms = time.time_ns() // 10**6
        with (
            closing(Sampler(self._job.kafka)) as sampler,
            closing(sampler.read(topic, partition, offset, end)) as records,
        ):
            times_ms = (time_of(self._formats, "actions", record) for record in records)
            return next((ms for ms in times_ms if ms is not None and ms <= now_ms), now_ms)

    def _start_offset(self, side: Side, partition: int, low: int, end: int) -> int:
        rules = self._job.join
        if not isinstance(rules.start, int):
            return low if rules.start == "earliest" else end
        lead_ms = 0 if side == "features" else rules.early_ms + rules.grace_ms
        offset = self.cluster.offset_at(self.names[side], partition, rules.start - lead_ms)
        return end if offset is None else offset

    def _first_stretches(self, side: Side) -> list[tuple[int, int, int]]:
        """(partition, start, end) of each that has something for a new job."""
        bounds = self.cluster.bounds(self.names[side], range(self.require(side).partitions))
        stretches = ((p, self._start_offset(side, p, low, end), end) for p, (low, end) in bounds.items())
        return [(partition, start, end) for partition, start, end in stretches if start < end]

    def require(self, side: Side) -> Topic:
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
