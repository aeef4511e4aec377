"""The job's consumer group, which says who should own each partition.

This member fetches nothing. Records come through the readers, so a rebalance does not interrupt them,
and a worker can go on with a partition until its next owner is ready.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from pipeline.errors import Failure
from pipeline.kafka.cluster import client_settings

_DEFAULTS = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 500}
_REPLACE_EVERY_S = 10.0
_MOST_EVENTS = 1000


class Group:
    def __init__(self, settings: Mapping[str, Any], name: str, topic: str, member_id: str) -> None:
        fixed = {
            "group.id": name,
            "group.instance.id": member_id,  # A restart takes its old place at once.
            "group.protocol": "classic",  # The newer one keeps a killed member's place from its successor.
            "partition.assignment.strategy": "cooperative-sticky",
            "enable.auto.commit": False,
            "enable.partition.eof": False,
        }
        self._settings = client_settings(settings, _DEFAULTS, fixed)
        self._consumer = Consumer(self._settings)
        self._replaced_s = -math.inf
        self._topic, self.member_id = topic, member_id
        self._lost: set[int] = set()
        self.partitions: set[int] = set()
        self.has_joined = False
        self.must_rejoin = False  # Any thread may set it, and the next poll starts a rebalance.
        self._subscribe()

    def poll(self) -> set[int]:
        """Brings `partitions` up to date. Returns those lost because the group gave up on this worker."""
        if self.must_rejoin:
            self.must_rejoin = False
            self._consumer.unsubscribe()
            self._subscribe()
        try:
            error = message.error() if (message := self._consumer.poll(0)) is not None else None
        except KafkaException as failure:
            error = failure.args[0]
        is_fatal = error is not None and (error.fatal() or error.code() == KafkaError._FATAL)
        if is_fatal and time.monotonic() - self._replaced_s > _REPLACE_EVERY_S:
            self._replace_consumer()
        elif error and (is_fatal or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED):
            raise Failure(
                f"The consumer group refused this worker: {error.str()}\nIf another worker has its id, "
                f'"{self.member_id}", their stores are copies of one: delete the `member` '
                f"file in one of them."
            )
        lost, self._lost = self._lost, set()
        return lost

    def report(self, offsets: list[tuple[str, int, int]]) -> None:
        """Commits (topic, partition, offset) for lag dashboards. Nothing is ever read back."""
        if offsets:
            with suppress(KafkaException):
                self._consumer.commit(
                    offsets=[TopicPartition(*offset) for offset in offsets], asynchronous=True
                )

    def close(self) -> None:
        with suppress(KafkaException):  # The client can deadlock on an assignment that it meets as it closes.
            self._consumer.consume(_MOST_EVENTS, 0)
        with suppress(KafkaException):
            self._consumer.close()

    def _replace_consumer(self) -> None:
        """The client fences itself if Kafka comes back from an outage while its loss is not yet polled.

        A second worker with our id looks the same, but does it again.
        """
        self._lost |= self.partitions
        self.close()
        self.partitions = set()
        self._consumer, self._replaced_s = Consumer(self._settings), time.monotonic()
        self._subscribe()

    def _subscribe(self) -> None:
        self._consumer.subscribe(
            [self._topic], on_assign=self._assign, on_revoke=self._revoke, on_lost=self._lose
        )

    def _assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.incremental_assign([TopicPartition(p.topic, p.partition, OFFSET_END) for p in places])
        consumer.pause(places)
        self.partitions |= {place.partition for place in places}
        self.has_joined = True

    def _revoke(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self.partitions -= {place.partition for place in places}

    def _lose(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        self._revoke(consumer, places)
        self._lost |= {place.partition for place in places}
