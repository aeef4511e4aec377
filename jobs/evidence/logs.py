"""Random access to the records of a topic."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import islice
from statistics import median_low

from jobs.evidence.budget import RECORD_BYTES
from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.sampler import Sampler
from pipeline.model import Record
from pipeline.records.identity import MAX_AHEAD_MS

_SEEK_BYTES = 2**20  # what a seek fetches
_NEAR_OFFSETS = 128
_PROBED_RECORDS = 5  # so that one wrong date misleads no search


class Logs:
    """One read at a time."""

    def __init__(self, job: Job) -> None:
        self.cluster, self._sampler = Cluster(job.kafka), Sampler(job.kafka)
        self._bounds: dict[str, dict[int, tuple[int, int]]] = {}

    def bounds(self, topic: str, fresh: bool = False) -> dict[int, tuple[int, int]]:
        """Each partition's oldest offset and its end, as first asked for. Empty if there is no such topic."""
        if fresh or topic not in self._bounds:
            found = self.cluster.topic(topic)
            self._bounds[topic] = self.cluster.bounds(topic, range(found.partitions)) if found else {}
        return self._bounds[topic]

    def read(self, topic: str, partition: int, start: int = 0, end: int = 2**63) -> Generator[Record]:
        """As much of this range as Kafka has."""
        low, high = self.bounds(topic)[partition]
        return self._sampler.read(topic, partition, max(start, low), min(end, high))

    def first(self, topic: str, partition: int, start: int = 0, count: int = 1) -> list[Record]:
        with closing(self.read(topic, partition, start)) as records:
            return list(islice(records, count))

    def pick(self, topic: str, partition: int, offsets: Iterable[int]) -> Generator[Record]:
        """Those that Kafka has, in order. It reads through a gap where that costs less than a seek."""
        wanted, count, size_bytes = sorted(offsets, reverse=True), 0, 0
        while wanted:
            with closing(self.read(topic, partition, wanted[-1], wanted[0] + 1)) as records:
                for record in records:
                    count, size_bytes = count + 1, size_bytes + len(record.value or b"") + RECORD_BYTES
                    while wanted and wanted[-1] <= record.offset:
                        if wanted.pop() == record.offset:
                            yield record
                    if wanted and (wanted[-1] - record.offset) * size_bytes / count > _SEEK_BYTES:
                        break
                else:
                    return

    def written_at(self, topic: str, partition: int, time_ms: int) -> int:
        """The first offset whose Kafka timestamp is not before this time."""
        offset = self.cluster.offset_at(topic, partition, time_ms)
        return self.bounds(topic)[partition][1] if offset is None else offset

    def since(self, topic: str, partition: int, time_ms: int, end: int) -> Generator[Record]:
        """Every valid record of this time or later, and others: none is far ahead of its Kafka timestamp."""
        return self.read(topic, partition, self.written_at(topic, partition, time_ms - MAX_AHEAD_MS), end)

    def around(
        self, topic: str, partition: int, time_ms: int, time_of: Callable[[Record], int | None]
    ) -> tuple[int, int]:
        """Offsets before and after this time, by the records' own times: a backlog's timestamps are later."""
        low, high = self.bounds(topic)[partition]
        while high - low > _NEAR_OFFSETS:
            middle = (low + high) // 2
            times_ms = map(time_of, self.first(topic, partition, middle, _PROBED_RECORDS))
            known_ms = [ms for ms in times_ms if ms is not None]
            low, high = (middle, high) if known_ms and median_low(known_ms) < time_ms else (low, middle)
        return low, high

    def close(self) -> None:
        self._sampler.close()
