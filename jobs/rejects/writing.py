"""A replay's output, `PATH/replayed/` or `TOPIC.replayed`, as the job's own folders may be final.

It has a commit log of its own, with one partition, so a second replay fences the first. In its
entries, each log's `skipped` holds the records that have been replayed, as `partition << 48 | offset`.
"""

import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from jobs.backfill.fingerprint import UNREAD
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.kafka.cluster import Cluster
from pipeline.model import Pieces, Side
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import Fenced, Staging, open_destination
from pipeline.output.entry import Entry, State
from pipeline.worker.plan import prepare_output


def replayed_job(job: Job) -> Job:
    """Its output has no retention, as it is what shows that an example has been written."""
    path, topic = (
        job.output.path and f"{job.output.path}/replayed",
        job.output.topic and f"{job.output.topic}.replayed",
    )
    return replace(job, output=replace(job.output, path=path, topic=topic, retention_ms=None))


def has_replayed(position: Position, side: Side, partition: int, offset: int) -> bool:
    return (partition << 48 | offset) in position.of(side).skipped


class Writer:
    """Until `claim`, it changes nothing and drops what it is given."""

    def __init__(self, job: Job, scratch: Path) -> None:
        # S3's spool is in the store.
        self._job = replace(replayed_job(job), store=replace(job.store, path=scratch))
        self._destination = open_destination(self._job)
        self._log = CommitLog(self._job, UNREAD, self._destination, 0, socket.gethostname())
        self._open: tuple[Entry, Staging] | None = None
        self._position = entry.position if (entry := self._log.latest()) else Position.start()

    def claim(self) -> None:
        job = self._job
        if job.output.topic:
            cluster = Cluster(job.kafka)
            limit_bytes = cluster.max_message_bytes(job.features.topic)
            cluster.ensure_topic(
                job.output.topic, 1, {"retention.ms": "-1", "max.message.bytes": str(limit_bytes)}
            )
        prepare_output(job, self._destination, 1)
        with _fenced():
            entry = self._log.claim(Position.start)
        self._open, self._position = (entry, self._destination.stage(entry)), entry.position

    def has_replayed(self, side: Side, partition: int, offset: int) -> bool:
        return has_replayed(self._position, side, partition, offset)

    def note(self, records: Iterable[tuple[Side, int, int]]) -> None:
        """Takes the records behind the examples just added, so that one commit has both."""
        for side, partition, offset in records:
            self._position.of(side).skipped.add(partition << 48 | offset)
        if self._open and self._open[1].is_full:
            self.commit("running")

    def add(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        if self._open:
            self._open[1].add_examples(time_ms, examples)

    def commit(self, state: State = "drained") -> None:
        if self._open:
            previous, staging = self._open
            entry = self._log.next_entry(previous, self._position, NEVER, staging.seal(), state)
            self._open = entry, self._destination.stage(entry)
            with _fenced():
                self._log.commit(entry, previous, staging)

    def close(self) -> None:
        if self._open:
            self._open[1].discard()
        self._destination.close()


@contextmanager
def _fenced() -> Iterator[None]:
    try:
        yield
    except Fenced:
        raise Failure("Another replay of this job has begun, and has taken over.\nLet it finish.") from None
