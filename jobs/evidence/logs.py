"""Random access to the records of a topic."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import islice
from statistics import median_low

from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.sampler import Sampler
from pipeline.model import Record
from pipeline.records.identity import MAX_AHEAD_MS

_NEAR_OFFSETS = 64  # Reading through a gap this small costs less than a seek.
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

    def read(
        self, topic: str, partition: int, start: int = 0, end: int = 2**63
    ) -> Generator[Record, None, None]:
        """As much of this range as Kafka has."""
        low, high = self.bounds(topic)[partition]
        return self._sampler.read(topic, partition, max(start, low), min(end, high))

    def first(self, topic: str, partition: int, start: int = 0, count: int = 1) -> list[Record]:
        with closing(self.read(topic, partition, start)) as records:
            return list(islice(records, count))

    def pick(self, topic: str, partition: int, offsets: Iterable[int]) -> Generator[Record, None, None]:
        runs: list[list[int]] = []
        for offset in sorted(offsets):
            if not runs or offset - runs[-1][-1] > _NEAR_OFFSETS:
                runs.append([])
            runs[-1].append(offset)
        for run in runs:
            wanted = set(run)
            with closing(self.read(topic, partition, run[0], run[-1] + 1)) as records:
                yield from (record for record in records if record.offset in wanted)

    def written_at(self, topic: str, partition: int, time_ms: int) -> int:
        """The first offset whose Kafka timestamp is not before this time."""
        offset = self.cluster.offset_at(topic, partition, time_ms)
        return self.bounds(topic)[partition][1] if offset is None else offset

    def since(self, topic: str, partition: int, time_ms: int, end: int) -> Generator[Record, None, None]:
        """Every valid record of this time or later, and others: none is far ahead of its Kafka timestamp."""
        return self.read(topic, partition, self.written_at(topic, partition, time_ms - MAX_AHEAD_MS), end)

    def around(
        self, topic: str, partition: int, time_ms: int, time_of: Callable[[Record], int | None]
    ) -> tuple[int, int]:
        """Offsets before and after this time, by the records' own times: a backlog's timestamps are later."""
        low, high = self.bounds(topic)[partition]
        while high - low > 2 * _NEAR_OFFSETS:
            middle = (low + high) // 2
            times_ms = map(time_of, self.first(topic, partition, middle, _PROBED_RECORDS))
            known_ms = [ms for ms in times_ms if ms is not None]
            low, high = (middle, high) if known_ms and median_low(known_ms) < time_ms else (low, middle)
        return low, high

    def close(self) -> None:
        self._sampler.close()
