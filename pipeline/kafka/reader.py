"""A consumer of chosen partitions of one topic, from chosen offsets."""

import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from msgspec import Struct

from pipeline.errors import Failure
from pipeline.kafka.cluster import client_settings
from pipeline.model import Record

_MIB = 2**20
_BATCH_BYTES = 4 * _MIB
_BATCH_RECORDS = 2000
# With this much for each partition, the cost of a batch no longer matters.
_WORTH_BYTES, _WORTH_RECORDS = _MIB, 256
_MOST_GATHERED_BYTES = 32 * _MIB

_DEFAULTS = {
    "check.crcs": True,
    "fetch.max.bytes": 8 * _MIB,
    "max.partition.fetch.bytes": 4 * _MIB,
    "receive.message.max.bytes": 256 * _MIB,
    "queued.max.messages.kbytes": 16 * 1024,
    "queued.min.messages": 20_000,
    "fetch.queue.backoff.ms": 2,  # The default of a second starves a fast reader.
    "fetch.wait.max.ms": 20,
    "fetch.error.backoff.ms": 100,
}
_FIXED = {
    "group.id": "fifojoin",  # The client wants one, though it joins no group and commits nothing.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # Anything else would hide lost data.
    "isolation.level": "read_committed",
}


def consumer_settings(user: Mapping[str, Any]) -> dict[str, Any]:
    return client_settings(user, _DEFAULTS, _FIXED)


def learn_leaders(consumer: Consumer, topic: str) -> None:
    """A client that has not heard of a topic takes up to a second to start on it."""
    with suppress(KafkaException):
        consumer.list_topics(topic, timeout=1)


class Batch(Struct):
    """What one poll brought for one partition."""

    records: list[Record]
    end: int | None = None  # set where the partition has been read to its end, at this offset
    is_gone: bool = False  # the offset asked for is not in the log


def sort_messages(
    messages: list[Message], with_headers: bool, earlier: Mapping[int, Batch] | None = None
) -> dict[int, Batch]:
    """By partition. The `earlier` batches are extended."""
    batches = dict(earlier or {})
    current, batch = None, Batch([])
    message: Any
    for message in messages:
        if (partition := message.partition()) != current:
            current, batch = partition, batches.get(partition) or batches.setdefault(partition, Batch([]))
        if (error := message.error()) is None:
            timestamp_ms = message.timestamp()[1]
            batch.end = None
            batch.records.append(
                Record(
                    message.offset(),
                    timestamp_ms if timestamp_ms > 0 else None,
                    message.key(),
                    message.value(),
                    message.headers() if with_headers else None,
                )
            )
        elif error.code() == KafkaError._PARTITION_EOF:
            batch.end = message.offset()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            batch.is_gone = True
        elif error.fatal() or error.code() in _HOPELESS:
            # The client goes on after a batch that fails its checksum, which would lose its records.
            raise Failure(f'Kafka cannot serve "{message.topic()}" [{partition}]: {error.str()}')
    return batches


_HOPELESS = {
    KafkaError._BAD_MSG,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
}


class Reader:
    """A client has one fetch under way for each broker, so several `connections` keep more cores at work.

    Live traffic comes a few records at a time. They are gathered for up to `gather_s`, as a batch costs
    far more than a record.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        topic: str,
        with_headers: bool,
        gather_s: float = 0.0,
        connections: int = 1,
    ) -> None:
        gathering = {"fetch.min.bytes": _WORTH_BYTES} if gather_s else {}
        self._consumers = deque(Consumer(gathering | consumer_settings(settings)) for _ in range(connections))
        self._topic, self._with_headers, self._gather_s = topic, with_headers, gather_s
        self._consumer_of: dict[int, Consumer] = {}
        self._count = 8
        self._gathered: dict[int, Batch] = {}
        self._gathered_bytes = self._gathered_records = 0
        self._due_s = 0.0
        self.partitions: set[int] = set()
        for consumer in self._consumers:
            learn_leaders(consumer, topic)

    def start(self, partition: int, offset: int) -> None:
        self.stop(partition)
        if partition not in self._consumer_of:
            self._consumer_of[partition] = min(self._consumers, key=list(self._consumer_of.values()).count)
        self._consumer_of[partition].incremental_assign([TopicPartition(self._topic, partition, offset)])
        self.partitions.add(partition)

    def stop(self, partition: int) -> None:
        """Drops what was fetched ahead. Unlike a pause, it leaves no state in the client."""
        if partition in self.partitions:
            self._consumer_of[partition].incremental_unassign([TopicPartition(self._topic, partition)])
            self.partitions.remove(partition)
            self._gathered.pop(partition, None)

    def poll(self, wait_s: float, *, prompt: bool = False) -> dict[int, Batch]:
        """Waits for a whole batch or, with `prompt`, only for its first message."""
        if messages := self._consume(wait_s, 1 if prompt else self._count):
            size_bytes = sum(map(len, messages))
            if len(messages) == self._count:
                # The client limits a batch by count, so the count follows the size of the records.
                fitting = _BATCH_BYTES * self._count // (size_bytes + 1)
                self._count = max(1, min(fitting, 2 * self._count, _BATCH_RECORDS))
            batches = sort_messages(messages, self._with_headers, self._gathered)
            self._gathered = {number: batch for number, batch in batches.items() if number in self.partitions}
            self._gathered_bytes += size_bytes
            self._gathered_records += len(messages)
        if not self._gathered:
            return {}
        if not self._has_enough():
            if (now_s := time.monotonic()) < self._due_s:
                return {}
            self._due_s = now_s + self._gather_s
        batches, self._gathered = self._gathered, {}
        self._gathered_bytes = self._gathered_records = 0
        return batches

    def close(self) -> None:
        for consumer in self._consumers:
            consumer.close()

    def _consume(self, wait_s: float, awaited: int) -> list[Message]:
        self._consumers.rotate()
        for consumer in self._consumers:
            if messages := consumer.consume(self._count, 0):
                return messages
        if not wait_s:
            return []
        in_use = {self._consumer_of[partition] for partition in self.partitions}
        return max(self._consumers, key=in_use.__contains__).consume(awaited, wait_s)

    def _has_enough(self) -> bool:
        partitions = len(self._gathered)
        return (
            self._gathered_bytes >= min(partitions * _WORTH_BYTES, _MOST_GATHERED_BYTES)
            or self._gathered_records >= partitions * _WORTH_RECORDS
        )
