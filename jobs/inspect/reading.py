"""Reads as many examples and rejects as the limits allow, from all over an output."""

import gzip
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from isal import igzip, isal_zlib

from jobs.inspect.target import File
from jobs.sampling.sources import TopicSource
from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.records.tfrecord import DamagedFile, read_records

_OPEN_AT_ONCE = 16
_TURN_RECORDS = 32

Reader = Callable[[], Generator[bytes]]


@dataclass
class Reading:
    """Takes turns among several files, so that a sample is not the head of one."""

    limit: float
    seconds: float
    files: int = 0  # that were begun
    is_cut: bool = False
    damage: list[str] = field(default_factory=list)

    def records(self, readers: Sequence[Reader]) -> Iterator[bytes]:
        waiting = deque(random.Random(0).sample(readers, len(readers)))
        reading: deque[Generator[bytes]] = deque()
        deadline, count = time.monotonic() + self.seconds, 0
        try:
            while waiting or reading:
                if waiting and len(reading) < _OPEN_AT_ONCE:
                    reading.appendleft(waiting.popleft()())
                    self.files += 1
                before = count
                for record in self._turn(reading[0]):
                    if count >= self.limit or (count >= _TURN_RECORDS and time.monotonic() > deadline):
                        self.is_cut = True
                        return
                    count += 1
                    yield record
                if count - before < _TURN_RECORDS:
                    reading.popleft()
                else:
                    reading.rotate(-1)
        finally:
            for records in reading:
                records.close()

    def _turn(self, records: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from islice(records, _TURN_RECORDS)
        except DamagedFile as error:
            self.damage.append(str(error))


def example_readers(files: Sequence[File]) -> list[Reader]:
    return [partial(_examples_of, file) for file in files]


def reject_readers(files: Sequence[File]) -> list[Reader]:
    return [partial(_lines_of, file) for file in files]


def topic_readers(job: Job, name: str) -> list[Reader]:
    cluster = Cluster(job.kafka)
    topic = cluster.topic(name)
    stretches = TopicSource(cluster, job.kafka, name, topic.partitions).stretches(None) if topic else []

    def values(read: Any) -> Generator[bytes]:
        with closing(read()) as records:
            yield from (record.value for record in records if record.value is not None)

    return [partial(values, stretch.read) for stretch in stretches]


class _Named:
    """So that damage is reported under the file's own name, not that of a download."""

    def __init__(self, name: str, file: Any) -> None:
        self.name, self.read = name, file.read


def _examples_of(file: File) -> Generator[bytes]:
    with file.local() as path, ExitStack() as cleanup:
        if path is None:
            return
        stream: Any = cleanup.enter_context(Path(path).open("rb"))
        if file.name.lower().endswith(".gz"):
            stream = cleanup.enter_context(igzip.open(stream))
        try:
            yield from read_records(_Named(file.name, stream))
        except (gzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise DamagedFile(f"{file.name} is damaged, or not gzip: {error}.") from None


def _lines_of(file: File) -> Generator[bytes]:
    with file.local() as path:
        if path is not None:
            with Path(path).open("rb") as lines:
                yield from lines


class _Reject(msgspec.Struct):
    reason: str
    error: str = ""


def count_rejects(lines: Iterator[bytes]) -> tuple[Counter[str], dict[str, str]]:
    """By reason, with the first error of each."""
    counts: Counter[str] = Counter()
    errors: dict[str, str] = {}
    decode = msgspec.json.Decoder(_Reject).decode
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            reject = decode(line)
            counts[reject.reason] += 1
            errors.setdefault(reject.reason, reject.error)
    return counts, errors
