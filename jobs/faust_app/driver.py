"""Faust's Kafka driver, changed where its defaults would lose or invent records.

Its own reads aborted transactions, skips deleted offsets in silence and rounds timestamps. This one also
makes one event of each fetch, since an event costs Faust more than a record costs us.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import IllegalStateError, NoOffsetForPartitionError
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, Message

from pipeline.model import Record

_BATCH_RECORDS = 5000
_POLL_S = 0.01


class Batch(NamedTuple):
    """All committed records of a partition from `start` up to `reached`."""

    partition: int
    start: int
    reached: int
    records: list[Record]


class _Thread(stock.AIOKafkaConsumerThread):
    """Only this thread may touch the client."""

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **transport.client_settings,
            group_id=self.app.conf.id,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            fetch_max_wait_ms=100,
            metadata_max_age_ms=5000,  # A new partition holds the join's clock until it is read.
        )

    async def committed_offsets(self) -> dict[TopicPartition, int | None]:
        client = self._ensure_consumer()
        return {place: await client.committed(place) for place in client.assignment()}

    async def move_to(self, offsets: Mapping[int, int]) -> None:
        client = self._ensure_consumer()
        for place in client.assignment():
            if place.partition in offsets:
                client.seek(place, offsets[place.partition])

    async def store(self, offsets: Mapping[int, int]) -> None:
        client = self._ensure_consumer()
        await client.commit({p: offsets[p.partition] for p in client.assignment() if p.partition in offsets})

    async def fetch(self) -> list[tuple[TP, Batch]]:
        client = self._ensure_consumer()
        try:
            starts = {place: await client.position(place) for place in client.assignment()}
            fetched = await client.getmany(max_records=_BATCH_RECORDS)
            # A position also passes the markers of transactions, which are no records.
            ends = {place: await client.position(place) for place in starts}
        except IllegalStateError, NoOffsetForPartitionError:  # A rebalance is under way.
            return []
        return [
            (TP(*place), Batch(place.partition, start, ends[place], _records(fetched.get(place, ()))))
            for place, start in starts.items()
            if ends[place] > start
        ]


def _records(fetched: Any) -> list[Record]:
    return [Record(r.offset, max(r.timestamp, 0) or None, r.key, r.value, r.headers) for r in fetched]


def _event(place: TP, value: Any, generation: int) -> Message:
    return Message(
        place.topic, place.partition, 0, 0, 0, None, None, value, None, 0, 0, generation_id=generation
    )


class Consumer(stock.Consumer):
    _thread: _Thread
    begin: Callable[[int, int | None], int]  # from a partition and its committed offset, where to read

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def perform_seek(self) -> None:
        """Faust calls this after each rebalance."""
        committed = await self._thread.call_thread(self._thread.committed_offsets)
        await self.move_to({p.partition: self.begin(p.partition, offset) for p, offset in committed.items()})

    async def move_to(self, offsets: Mapping[int, int]) -> None:
        await self._thread.call_thread(self._thread.move_to, offsets)

    async def store(self, offsets: Mapping[int, int]) -> None:
        await self._thread.call_thread(self._thread.store, offsets)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        generation = self.app.consumer_generation_id
        batches = await self._thread.call_thread(self._thread.fetch) if self.flow_active else []
        if not batches:
            await asyncio.sleep(_POLL_S)
        for place, batch in batches:
            if self.flow_active and generation == self.app.consumer_generation_id:
                yield place, _event(place, batch, generation)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Its warnings rest on Faust's own acknowledgements, which are off."""


class Transport(stock.Transport):
    Consumer = Consumer
    client_settings: Mapping[str, Any]
