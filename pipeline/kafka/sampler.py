"""Reads a stretch of a partition on demand, apart from the main flow."""

import time
from collections.abc import Generator, Mapping
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from pipeline.kafka.cluster import TIMEOUT_S
from pipeline.kafka.reader import consumer_settings, learn_leaders, sort_messages
from pipeline.model import Record

_SMALL = {"queued.max.messages.kbytes": 1024, "max.partition.fetch.bytes": 2**20, "fetch.wait.max.ms": 5}


class Sampler:
    """One read at a time."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._consumer = Consumer(consumer_settings(settings) | _SMALL)
        self._topics: set[str] = set()

    def read(self, topic: str, partition: int, start: int, end: int) -> Generator[Record]:
        """The committed records with offsets in this range. Raises OSError if Kafka stops answering."""
        if start >= end:
            return
        if topic not in self._topics:
            learn_leaders(self._consumer, topic)
            self._topics.add(topic)
        self._consumer.assign([TopicPartition(topic, partition, start)])
        try:
            deadline = time.monotonic() + 2 * TIMEOUT_S
            while time.monotonic() < deadline:
                if (message := self._consumer.poll(0.1)) is None:
                    continue
                [batch] = sort_messages([message], with_headers=True).values()
                if batch.is_gone:
                    break
                yield from (record for record in batch.records if record.offset < end)
                if (batch.records[0].offset + 1 if batch.records else batch.end or 0) >= end:
                    return
                if batch.records:
                    deadline = time.monotonic() + 2 * TIMEOUT_S
            raise OSError(f'Kafka did not serve offsets {start} to {end} of "{topic}" [{partition}]')
        finally:
            self._consumer.unassign()

    def close(self) -> None:
        self._consumer.close()
