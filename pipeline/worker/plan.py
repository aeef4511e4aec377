"""What one run of a job is to do, settled once for all of a machine's workers."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import msgspec

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.kafka.inputs import Topics
from pipeline.model import SIDES, Side
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import Destination, open_destination
from pipeline.output.entry import Entry, Inputs, State
from pipeline.records import formats_for, parse_spec
from pipeline.routing.topic import ensure_routed_topic


@dataclass(frozen=True)
class Plan:
    job: Job
    inputs: Inputs
    is_new: bool  # nothing has been read yet
    workers: int = 1
    ends: Mapping[Side, Mapping[int, int]] | None = None  # where to stop; None to go on for ever
    close_windows: bool = False
    accept_data_loss: bool = False
    source_ends: Mapping[int, int] = field(default_factory=dict)  # with `ends`, those of routed actions
    made_ms: int = field(default_factory=lambda: time.time_ns() // 10**6)

    @property
    def final_state(self) -> State:
        return "complete" if self.close_windows else "drained"

    def ends_of(self, partition: int) -> dict[Side, int] | None:
        return {side: self.ends[side][partition] for side in SIDES} if self.ends else None

    def has_reached_end(self, entry: Entry | None) -> bool:
        if not (entry and self.ends) or (self.close_windows and entry.state != "complete"):
            return False
        return all(entry.position.of(side).offset >= self.ends[side][entry.partition] for side in SIDES)

    def is_finished(self, entry: Entry | None) -> bool:
        """As `has_reached_end`, and no window that was due is left open."""
        return entry is not None and entry.state in ("drained", "complete") and self.has_reached_end(entry)


def prepare_output(job: Job, destination: Destination, partitions: int) -> None:
    destination.prepare(partitions, msgspec.json.format(msgspec.json.encode(parse_spec(job))) + b"\n")


@contextmanager
def reaching_kafka() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f'Cannot reach {error}\nCheck "bootstrap.servers" and the rest of [kafka].') from None


def prepare_inputs(job: Job, topics: Topics) -> Inputs:
    if job.actions.source_topic:
        ensure_routed_topic(job, topics, topics.describe().partitions)
    return topics.describe()


def make_plan(
    job: Job,
    workers: int = 1,
    stop_at_end: bool = False,
    close_windows: bool = False,
    accept_data_loss: bool = False,
) -> Plan:
    """Checks the job against the cluster and its output. Raises Failure if it cannot run."""
    topics = Topics(job, formats_for(job))
    with reaching_kafka():
        inputs = prepare_inputs(job, topics)
        ends = {side: topics.ends(side) for side in SIDES} if stop_at_end else None
        source_ends = topics.unrouted().ends("actions") if stop_at_end and job.actions.source_topic else {}
    try:
        with closing(open_destination(job)) as destination:
            logs = [CommitLog(job, inputs, destination, number, "") for number in range(inputs.partitions)]
            entries = [log.latest() for log in logs]
            is_new = not any(entry and entry.position.counts for entry in entries)
            if is_new:
                topics.check_first_records()
            prepare_output(job, destination, inputs.partitions)
    except OSError as error:
        raise Failure(f"Cannot use the output: {error}\nCheck the settings under [output].") from None
    return Plan(job, inputs, is_new, workers, ends, close_windows, accept_data_loss, source_ends)
