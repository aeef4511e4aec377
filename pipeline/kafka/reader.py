"""A consumer of chosen partitions of one topic, from chosen offsets."""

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


def sort_messages(messages: list[Message], with_headers: bool) -> dict[int, Batch]:
    batches: dict[int, Batch] = {}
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
    def __init__(self, settings: Mapping[str, Any], topic: str, with_headers: bool) -> None:
        self._consumer = Consumer(consumer_settings(settings))
        self._topic, self._with_headers = topic, with_headers
        self._count = 8
        self.partitions: set[int] = set()
        learn_leaders(self._consumer, topic)

    def start(self, partition: int, offset: int) -> None:
        self.stop(partition)
        self._consumer.incremental_assign([TopicPartition(self._topic, partition, offset)])
        self.partitions.add(partition)

    def stop(self, partition: int) -> None:
        """Drops what was fetched ahead. Unlike a pause, it leaves no state in the client."""
        if partition in self.partitions:
            self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])
            self.partitions.remove(partition)

    def poll(self, wait_s: float, *, prompt: bool = False) -> dict[int, Batch]:
        """Waits for a whole batch or, with `prompt`, only for its first message."""
        messages = self._consumer.consume(self._count, 0 if prompt else wait_s)
        if prompt and not messages:
            messages = self._consumer.consume(1, wait_s)
        elif len(messages) == self._count:
            # The client limits a batch by count, so the count follows the size of the records.
            size_bytes = sum(map(len, messages)) + 1
            self._count = max(
                1, min(_BATCH_BYTES * self._count // size_bytes, 2 * self._count, _BATCH_RECORDS)
            )
        batches = sort_messages(messages, self._with_headers)
        return {partition: batch for partition, batch in batches.items() if partition in self.partitions}

    def close(self) -> None:
        self._consumer.close()
