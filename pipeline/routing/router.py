"""Sends each action on to the partition that has its request, and says how far each source has come."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.clock import NEVER, Clock
from pipeline.join.core import clock_reading, witness_of
from pipeline.kafka.cluster import client_settings
from pipeline.kafka.inputs import Topics, deleted_offsets, lost_end
from pipeline.kafka.partitioners import Partitioner
from pipeline.model import Action, Formats, Record, Unusable
from pipeline.routing.envelope import Mark, heartbeat_header, source_header
from pipeline.routing.topic import ENVELOPE_BYTES, is_unwritten

_IDLE_HEARTBEAT_S = 10.0  # for a job that starts after Kafka has deleted the last one
_FLUSH_S = 1.0
# Brokers refuse a timestamp that is an hour ahead. The join still rejects one that is this far.
_MOST_AHEAD_MS = 30 * 60_000
_NO_TIMESTAMP = 1  # The client would replace 0 with the present.

_DEFAULTS = {"linger.ms": 5, "compression.type": "lz4", "queue.buffering.max.kbytes": 128 * 1024}
_FIXED = {
    # The join drops what is below an offset that it has seen, so nothing may overtake or go missing.
    "enable.idempotence": True,
    "enable.gapless.guarantee": True,
    "message.timeout.ms": 0,
    "delivery.report.only.error": True,
}


@dataclass
class _Source:
    offset: int  # the next to send on
    clock: Clock = field(default_factory=Clock)

    def mark(self, partition: int, whole_from_ms: int = NEVER) -> Mark:
        return Mark(partition, self.offset, self.clock.now_ms, self.clock.last_ms, whole_from_ms)


class Router:
    def __init__(
        self,
        job: Job,
        formats: Formats,
        partitioner: Partitioner,
        should_stop: Callable[[], bool],
        accept_data_loss: bool = False,
    ) -> None:
        self._job, self._formats, self._partitioner = job, formats, partitioner
        self._should_stop, self._accept_data_loss = should_stop, accept_data_loss
        self._own = Topics(job.unrouted, formats)
        cluster = self._own.cluster
        self._partitions = self._own.require("features").partitions
        self._source_count = self._own.require("actions").partitions
        self._is_new = is_unwritten(job, cluster, self._partitions)
        limit_bytes = min(cluster.max_message_bytes(job.actions.topic), 64 * 2**20)
        self._most_bytes = limit_bytes - ENVELOPE_BYTES
        sizes = {"message.max.bytes": limit_bytes, "batch.size": min(self._most_bytes, 2**19)}
        self._producer = Producer(
            client_settings(job.kafka, _DEFAULTS, {**_FIXED, **sizes, "on_delivery": self._note_refusal})
        )
        self._sources: dict[int, _Source] = {}
        self._told: tuple[list[Mark], float] = ([], 0.0)  # the last heartbeat, and when it was sent
        self._refusal: KafkaError | None = None
        self.routed = 0

    def begin(self, partition: int, committed: int | None) -> int:
        """Takes on a source partition. Returns the offset to read it from."""
        self._source_count = max(self._source_count, partition + 1)
        offset, whole_from_ms = self._start(partition, committed)
        self._sources[partition] = _Source(offset)
        self._send_heartbeat([self._sources[partition].mark(partition, whole_from_ms)])
        return offset

    def forget(self) -> None:
        self._sources.clear()

    def take(self, partition: int, records: Sequence[Record], reached: int) -> None:
        source, now_ms = self._sources[partition], time.time_ns() // 10**6
        readings_ms, witnesses = [], []
        for record in records:
            try:
                action = self._formats.action(record)
            except Unusable:
                action = None  # The join rejects it, so any one partition will do.
            if (witness := witness_of(action, record, now_ms)) is not None:
                witnesses.append(witness[0])
                readings_ms.append(clock_reading(witness[1], record, now_ms))
            if isinstance(action, Action):
                self._send_action(partition, record, self._partitioner(action.key), now_ms, 0)
            else:
                self._send_action(partition, record, record.offset, now_ms, _NO_TIMESTAMP)
        source.clock.observe(readings_ms, witnesses, self._job.join.grace_ms)
        source.offset = reached
        self.routed += len(records)

    def checkpoint(self) -> dict[int, int]:
        """The sources' offsets, once Kafka has everything below them."""
        marks = [source.mark(partition) for partition, source in self._sources.items()]
        if marks and (marks != self._told[0] or time.monotonic() - self._told[1] > _IDLE_HEARTBEAT_S):
            self._send_heartbeat(marks)
            self._told = (marks, time.monotonic())
        unsent = self._producer.flush(_FLUSH_S)
        self._raise_refusal()
        return {} if unsent else {mark.partition: mark.offset for mark in marks}

    def _start(self, partition: int, committed: int | None) -> tuple[int, int]:
        topic = self._own.names["actions"]
        low, end = self._own.cluster.bounds(topic, [partition])[partition]
        if committed is None and self._is_new:
            return self._own.start_of_actions(partition)
        if committed is not None and committed > end:
            raise lost_end(topic, partition, committed, end)
        if committed is not None and committed >= low:
            return committed, NEVER
        if committed is not None:
            deleted_offsets(topic, partition, committed, low, self._accept_data_loss)
        # Kafka forgets the offsets of a group that has been away. The join drops what it has seen.
        return low, self._own.first_action_ms(partition, low) if low else NEVER

    def _send_action(self, source: int, record: Record, hashed: int, now_ms: int, default_ms: int) -> None:
        key, value, headers, dropped_bytes = record.key, record.value, record.headers or (), 0
        size_bytes = len(key or b"") + len(value or b"")
        if headers:
            size_bytes += sum(len(name) + len(data or b"") + 10 for name, data in headers)
        if size_bytes > self._most_bytes:  # Its own topic took it compressed.
            key, value, headers, dropped_bytes = None, None, (), size_bytes
        self._send(
            hashed % self._partitions,
            key=key,
            value=value,
            timestamp=min(record.timestamp_ms or default_ms, now_ms + _MOST_AHEAD_MS),
            headers=[*headers, source_header(source, record.offset, dropped_bytes)],
        )

    def _send_heartbeat(self, marks: list[Mark]) -> None:
        headers = [heartbeat_header(self._source_count, marks)]
        for partition in range(self._partitions):
            self._send(partition, headers=headers)

    def _send(self, partition: int, **message: Any) -> None:
        while True:
            try:
                self._producer.produce(self._job.actions.topic, partition=partition, **message)
                return
            except BufferError:
                self._producer.poll(0.1)
                self._raise_refusal()
                if self._should_stop():
                    raise OSError("Kafka has not taken the routed actions") from None
            except KafkaException as error:
                self._producer.poll(0)
                self._note_refusal(error.args[0], None)
                self._raise_refusal()

    def _note_refusal(self, error: KafkaError | None, _: object) -> None:
        self._refusal = self._refusal or error

    def _raise_refusal(self) -> None:
        if (error := self._refusal) is None:
            return
        text = f'Kafka refused the routed actions for "{self._job.actions.topic}": {error.str()}'
        if error.name().endswith("AUTHORIZATION_FAILED"):
            raise Failure(f"{text}\nGrant the job's user the right to write to it.")
        raise OSError(text)
