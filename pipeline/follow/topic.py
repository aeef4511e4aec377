"""Hands out the committed examples of an output topic, in batches."""

import logging
import time
from collections import deque
from typing import NamedTuple

from pipeline.errors import UsageError
from pipeline.follow.bookmark import Bookmark, Place, foreign, report_loss
from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.reader import Reader

log = logging.getLogger(__name__)

_WAIT_S = 0.05
_LOOK_S = 5.0


class Examples(NamedTuple):
    values: list[bytes]
    position: bytes  # after them


class TopicFollower:
    pause_s = 0.05

    def __init__(
        self, job: Job, bookmark: Bookmark, stop_at_end: bool, accept_data_loss: bool, batch_size: int
    ) -> None:
        self._topic, self._cluster = job.output.topic or "", Cluster(job.kafka)
        self._where = f'topic "{self._topic}"'
        self._stop_at_end, self._accept_data_loss = stop_at_end, accept_data_loss
        self._batch_size = batch_size
        self._reader = Reader(job.kafka, self._topic, with_headers=False)
        self._ready: deque[Examples] = deque()
        self._ends: dict[int, int] = {}  # where to stop
        self._gone: set[int] = set()
        self._look_s = 0.0
        self._has_begun = False
        self.bookmark = bookmark

    @property
    def has_ended(self) -> bool:
        return self._stop_at_end and self._has_begun and not (self._reader.partitions or self._ready)

    def poll(self) -> Examples | None:
        """None when there is nothing to read now. After an OSError it can be called again."""
        if not self._ready:
            if self._gone or time.monotonic() >= self._look_s:
                self._look()
            self._read()
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        self._reader.close()

    def _look(self) -> None:
        """Finds new partitions and deleted records, and notices a broker that is down."""
        topic = self._cluster.topic(self._topic)
        if self.bookmark.places and (topic is None or max(self.bookmark.places) >= topic.partitions):
            raise foreign(self._where)
        if topic:
            index, count = self.bookmark.shard
            if count > topic.partitions:
                raise UsageError(
                    f"{count} shards cannot share the {topic.partitions} partitions of {self._where}.\n"
                    "Use no more shards than partitions."
                )
            own = range(index, topic.partitions, count)
            for partition, (low, end) in self._cluster.bounds(self._topic, own).items():
                place = self.bookmark.place(partition, topic.id, self._where)
                is_new = not self._has_begun or (place is None and not self._stop_at_end)
                if is_new or partition in self._gone:
                    self._start(partition, place or Place(topic.id, -1), low, end)
            self._look_s = time.monotonic() + _LOOK_S
        self._has_begun = topic is not None or self._stop_at_end

    def _start(self, partition: int, place: Place, low: int, end: int) -> None:
        if (
            place.number > end
            and place.number > self._cluster.high_watermarks(self._topic, [partition])[partition]
        ):
            raise foreign(self._where)
        if place.number < low and low:
            lost = f"Kafka has deleted the offsets before {low} of {self._where} [{partition}]"
            if place.number < 0:
                log.warning("%s.", lost)
            else:
                report_loss(f"{lost}, and this reader was at {place.number}.", self._accept_data_loss)
        self._gone.discard(partition)
        self._ends.setdefault(partition, end if self._stop_at_end else 2**63)
        self._reader.start(partition, max(place.number, low))
        self.bookmark.places[partition] = place
        self._move(partition, low)

    def _read(self) -> None:
        values: list[bytes] = []
        for partition, batch in self._reader.poll(_WAIT_S).items():
            end = self._ends[partition]
            records = [record for record in batch.records if record.offset < end]
            while records:
                room = self._batch_size - len(values)
                taken, records = records[:room], records[room:]
                values += [record.value for record in taken if record.value is not None]
                self._move(partition, taken[-1].offset + 1)
                if len(values) == self._batch_size:
                    self._ready.append(Examples(values, self.bookmark.encode()))
                    values = []
            # Transactions' markers take up offsets, so only this shows that the end is reached.
            self._move(
                partition, min(end, max(batch.end or 0, batch.records[-1].offset if batch.records else 0))
            )
            if batch.is_gone:
                self._gone.add(partition)
        if values:
            self._ready.append(Examples(values, self.bookmark.encode()))

    def _move(self, partition: int, offset: int) -> None:
        place = self.bookmark.places[partition]
        self.bookmark.places[partition] = place = Place(place.log_id, max(place.number, offset))
        if place.number >= self._ends[partition]:
            self._reader.stop(partition)
