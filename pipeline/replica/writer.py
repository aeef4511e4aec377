"""Appends the changes of many connections to the topic. Each waits for Kafka to acknowledge its own."""

import threading
import time
from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from fifokv.serve.replies import Refused, Unavailable
from fifokv.serve.tables import Change, Position
from pipeline.errors import Failure
from pipeline.kafka.cluster import client_settings
from pipeline.replica.source import BATCH_OVERHEAD_BYTES, Source

_TIMEOUT_S = 10
_QUEUE_BYTES = 64 * 2**20
_MOST_MESSAGE_BYTES = 192 * 2**20  # What a reader can still fetch.


class _Receipt:
    """Collects Kafka's answers to one batch of changes."""

    def __init__(self, count: int) -> None:
        self.position: Position = {}
        self.error: KafkaError | None = None
        self.is_complete = threading.Event()
        self._left = count

    def __call__(self, error: KafkaError | None, message: Message) -> None:
        partition, offset = message.partition(), message.offset()
        if error:
            self.error = error
        elif partition is not None and offset is not None:
            self.position[partition] = max(self.position.get(partition, 0), offset + 1)
        self._left -= 1
        if not self._left:
            self.is_complete.set()


class Writer:
    def __init__(self, source: Source, message_bytes: int, partition_of: Callable[[bytes], int]) -> None:
        self._topic, self._partition_of = source.topic, partition_of
        message_bytes = min(message_bytes, _MOST_MESSAGE_BYTES)
        self._limit_bytes = message_bytes - BATCH_OVERHEAD_BYTES
        self._fatal: KafkaError | None = None
        defaults = {
            "linger.ms": 0.2,
            "socket.nagle.disable": True,
            "message.timeout.ms": _TIMEOUT_S * 1000,
            "queue.buffering.max.kbytes": max(_QUEUE_BYTES, message_bytes) // 1024,
        }
        fixed = {
            "acks": "all",
            "enable.idempotence": True,  # A retry neither doubles nor reorders a write.
            "message.max.bytes": max(message_bytes, 1000),
            "batch.size": max(min(10**6, self._limit_bytes), 1),
            "delivery.report.only.error": False,
            "error_cb": self._note_error,
        }
        self._producer = Producer(client_settings(source.kafka, defaults, fixed))

    def append(self, changes: Sequence[Change]) -> Position:
        size = max(len(key) + len(value or b"") for key, value in changes)
        if size > self._limit_bytes:
            raise Refused(
                f"ERR A key and value of {size:,} bytes are over the {self._limit_bytes:,} that topic "
                f'"{self._topic}" takes. Raise its max.message.bytes, and restart this node.'
            )
        receipt, deadline_s = _Receipt(len(changes)), time.monotonic() + _TIMEOUT_S
        for key, value in changes:
            self._produce(key, value, receipt, deadline_s)
        receipt.is_complete.wait()
        if receipt.error:
            raise self._unconfirmed(receipt.error.str())
        return receipt.position

    def deliver(self, wait_s: float) -> None:
        """Hands out Kafka's answers. One thread must keep calling it."""
        self._producer.poll(wait_s)
        if self._fatal:
            raise Failure(f'Writing to "{self._topic}" has stopped: {self._fatal.str()}\nRestart this node.')

    def close(self) -> None:
        """Fails the writes that still wait."""
        self._producer.purge()
        self._producer.poll(0)

    def _produce(self, key: bytes, value: bytes | None, receipt: _Receipt, deadline_s: float) -> None:
        while True:
            try:
                return self._producer.produce(self._topic, value, key, self._partition_of(key), receipt)
            except KafkaException as failure:
                raise self._unconfirmed(failure.args[0].str()) from None
            except BufferError:
                if time.monotonic() > deadline_s:
                    raise self._unconfirmed("too many writes are waiting") from None
                time.sleep(0.002)

    def _unconfirmed(self, cause: str) -> Unavailable:
        return Unavailable(
            f"TRYAGAIN Kafka has not confirmed the write ({cause}). It may or may not have been stored."
        )

    def _note_error(self, error: KafkaError) -> None:
        if error.fatal():
            self._fatal = error
