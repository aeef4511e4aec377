"""The two consumers. Each reads what the partitions want, and neither runs far ahead of the other."""

from collections import Counter
from collections.abc import Iterator, Mapping

from pipeline.job import Job
from pipeline.kafka.reader import Batch, Reader
from pipeline.model import SIDES, Side
from pipeline.worker.idleness import TWIN
from pipeline.worker.partition import Partition
from pipeline.worker.room import Shortage

# How much a worker reads of a side that is ahead before it stops. Stopping drops what was fetched,
# so it is not worth doing for little, however many hours that little spans.
_LEEWAY_BYTES: Mapping[Side, int] = {"features": 128 * 2**20, "actions": 16 * 2**20}
_CONNECTIONS: Mapping[Side, int] = {"features": 2, "actions": 1}
_MOST_GATHER_S = 0.1


class Intake:
    def __init__(self, job: Job, partitions: Mapping[int, Partition]) -> None:
        self._partitions = partitions
        gather_s = min(job.output.roll_ms / 4000, _MOST_GATHER_S)
        self._readers = {
            side: Reader(job.kafka, getattr(job, side).topic, job.reads_headers, gather_s, _CONNECTIONS[side])
            for side in SIDES
        }
        # Actions may lead by a window. A request then finds its actions waiting, and is not read back.
        self._lead_ms = {"features": job.join.grace_ms, "actions": job.join.window_ms + 2 * job.join.grace_ms}
        self._next: dict[tuple[Side, int], int] = {}  # the offset that a reader will bring next
        self._bytes_ahead: Counter[tuple[Side, int]] = Counter()
        self._at_end: set[tuple[Side, int]] = set()
        self.shortage: Shortage | None = None

    def poll(self, side: Side, wait_s: float) -> Iterator[tuple[Partition, Batch, int]]:
        """Each partition's new records, with the offset that they reach."""
        for number, batch in self._readers[side].poll(wait_s).items():
            place, partition, records = (side, number), self._partitions.get(number), batch.records
            if partition is None or place not in self._next:
                continue
            self._next[place] = max(
                self._next[place], batch.end or 0, records[-1].offset + 1 if records else 0
            )
            if batch.end is None:
                self._at_end.discard(place)
            else:
                self._at_end.add(place)
            if records and self._is_ahead(partition, side):
                self._bytes_ahead[place] += sum(len(record.value or b"") for record in records)
            yield partition, batch, self._next[place]

    def steer(self, partition: Partition) -> None:
        """Starts, moves or stops the readers, after anything has changed for the partition."""
        for side in SIDES:
            place, offset = (side, partition.number), partition.wanted(side)
            if offset is None or self._must_wait(partition, side):
                self.stop(side, partition.number)
            elif offset != self._next.get(place):
                self._readers[side].start(partition.number, offset)
                self._next[place] = offset
                self._at_end.discard(place)

    def stop(self, side: Side, number: int) -> None:
        if self._next.pop((side, number), None) is not None:
            self._readers[side].stop(number)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def _must_wait(self, partition: Partition, side: Side) -> bool:
        # A restore brings back only what a commit needs, and nothing can expire until it is done.
        if side == "features" and (self.shortage == "disk" or (self.shortage and partition.is_live)):
            return True
        place = (side, partition.number)
        if place in self._bytes_ahead and not self._is_ahead(partition, side):
            del self._bytes_ahead[place]
        return self._bytes_ahead[place] * len(self._partitions) > _LEEWAY_BYTES[side]

    def _is_ahead(self, partition: Partition, side: Side) -> bool:
        twin = TWIN[side]
        is_coming = twin == "actions" and partition.awaits_router
        is_read = (twin, partition.number) in self._at_end and not is_coming
        if not partition.is_live or partition.wanted(twin) is None or is_read:
            return False
        position = partition.join.position
        return position.of(side).clock.now_ms > position.of(twin).clock.now_ms + self._lead_ms[side]
