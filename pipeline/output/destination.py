"""What the commit log needs of the place that it lives in."""

from collections.abc import Sequence
from typing import Protocol

from pipeline.job import Job
from pipeline.model import Pieces
from pipeline.output.entry import Entry, File


class Fenced(Exception):
    """Another worker has claimed the partition."""


class Staging(Protocol):
    """The output of one partition between two commits. No reader can see it."""

    @property
    def size_bytes(self) -> int: ...

    @property
    def is_full(self) -> bool:
        """Whether it should be committed now, for its size."""

    def add_examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        """Takes all of them, or raises Unusable and takes none."""

    def add_reject(self, time_ms: int, line: bytes) -> None: ...

    def seal(self) -> list[File]: ...

    def discard(self) -> None:
        """Only for what no entry can name."""


class Destination(Protocol):
    """A call that fails for a passing reason raises OSError, and may or may not have taken effect."""

    max_reject_bytes: int | None

    def prepare(self, partitions: int, parse_spec: bytes) -> None:
        """Checks that the output can be used, and puts the parse spec beside it."""

    def latest(self, partition: int) -> Entry | None: ...

    def take_over(self, partition: int) -> None:
        """Comes before reading the entry that a claim follows."""

    def stage(self, previous: Entry) -> Staging:
        """For the entry after this one."""

    def append(self, entry: Entry, staging: Staging | None) -> None:
        """Makes the entry and its output durable, both or neither. Raises Fenced if its number is taken."""

    def publish(self, entry: Entry) -> None:
        """Shows the entry's output to readers. Anyone may repeat it."""

    def tidy(self, entry: Entry, previous: Entry | None) -> None:
        """Removes what the entry has made useless, and marks the folders that it has finished."""

    def release(self, partition: int) -> None: ...

    def close(self) -> None: ...


def open_destination(job: Job) -> Destination:
    # Imported here, so that a job loads only the client that it uses.
    if job.output.path is None:
        from pipeline.output.topic import TopicDestination

        return TopicDestination(job)
    from pipeline.output.bucket import open_bucket
    from pipeline.output.files import FileDestination

    return FileDestination(job.output, open_bucket(job))
