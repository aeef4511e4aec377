"""A log as stretches that can each be read from their start: files, or a topic's partitions."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from jobs.backfill.inputs import open_inputs
from pipeline.errors import Failure
from pipeline.files import kind_of, open_rows
from pipeline.files.columns import DecimalMark, Wanted
from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.sampler import Sampler
from pipeline.model import Record, Side


class Stretch(NamedTuple):
    place: str  # followed by a record's offset, it says where the record is
    partition: int
    read: Callable[[], Generator[Record]]
    has_past: bool = False  # earlier records were deleted or passed over


class Source(Protocol):
    side_by_side: bool  # whether the stretches cover the same time

    def stretches(self, from_ms: int | None) -> list[Stretch]:
        """They may start before `from_ms`."""


class FileSource:
    side_by_side = False

    def __init__(self, files: Sequence[Path], wanted: Wanted | None = None) -> None:
        self.files, self._wanted = files, wanted

    def stretches(self, from_ms: int | None) -> list[Stretch]:
        return [Stretch(f"{file.name}:", 0, partial(self._read, file)) for file in self.files]

    def _read(self, file: Path) -> Generator[Record]:
        with open_rows(file, self._wanted) as (rows, _):
            for number, payload in rows.records:
                yield Record(number, None, None, payload)


def is_table(file: Path) -> bool:
    return kind_of(file) in ("csv", "tsv", "parquet")


def backfill_sources(
    job: Job, paths: Mapping[Side, Sequence[str]], decimal_mark: DecimalMark | None = None
) -> tuple[Job, dict[Side, FileSource]]:
    """The job and its files as a backfill would read them. Raises what the backfill would, at its start."""
    job, logs = open_inputs(job, paths, decimal_mark)
    for log in logs.values():
        log.check_columns()
    return job, {
        side: FileSource(log.paths, Wanted.of(job, side, decimal_mark)) for side, log in logs.items()
    }


class TopicSource:
    side_by_side = True

    def __init__(self, cluster: Cluster, settings: Mapping[str, Any], topic: str, partitions: int) -> None:
        self._cluster, self._settings, self._topic, self._partitions = cluster, settings, topic, partitions

    def stretches(self, from_ms: int | None) -> list[Stretch]:
        ranges = []
        for partition, (start, end) in self._cluster.bounds(self._topic, range(self._partitions)).items():
            if from_ms is not None:
                start = self._cluster.offset_at(self._topic, partition, from_ms) or start
            ranges.append((partition, start, end))
        # Shortest first, so that what one leaves of its share goes to the longer ones.
        ranges.sort(key=lambda bounds: bounds[2] - bounds[1])
        return [
            Stretch(
                f"{self._topic}[{number}] offset ", number, partial(self._read, number, start, end), start > 0
            )
            for number, start, end in ranges
            if start < end
        ]

    def _read(self, partition: int, start: int, end: int) -> Generator[Record]:
        with closing(Sampler(self._settings)) as sampler:
            yield from sampler.read(self._topic, partition, start, end)


@contextmanager
def reaching_kafka(fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot reach {error}\n{fix}") from None
