"""A seeded pair of logs, and how it gets into the broker."""

import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash
from confluent_kafka import Producer

from benchmarks.join.records import ITEMS_PER_REQUEST, Records, item_id
from devtools.kafka import MAX_MESSAGE_BYTES, Broker

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
ACTION_SHARE = 0.12
WINDOW_MS = 15 * 60_000
EARLY_MS = GRACE_MS = 30_000
_START_MS = 1_735_689_600_000  # 2025-01-01

Message = tuple[int, str, bytes, bytes]  # time, topic, key, value


class Click(NamedTuple):
    delay_ms: int
    place: int  # of its item in the request


@dataclass(frozen=True)
class Job:
    emit: str
    negative_rate: float = 1.0


JOBS = {"on_action": Job("on_action"), "sampled": Job("on_close", 0.1), "all_negatives": Job("on_close")}


@dataclass(frozen=True)
class Shape:
    """Everything that decides what is in the topics."""

    record_bytes: int = 64 * KIB
    total_bytes: int = 6 * GIB
    state_bytes: int = 2 * GIB  # what one window holds
    format: str = "example"
    content: str = "random"
    partitions: int = 4
    seed: int = 1

    @property
    def kind(self) -> str:
        return f"{self.content} {self.format}"


class Workload:
    """Requests are evenly spaced in event time. Some get one click, at a uniform delay in the window."""

    def __init__(self, shape: Shape, name: str, window_ms: int = WINDOW_MS) -> None:
        self.shape = shape
        self.window_ms = window_ms
        self.start_ms = _START_MS
        self.features_topic = f"{name}-features"
        self.actions_topic = f"{name}-actions"
        self.count = shape.total_bytes // shape.record_bytes
        self.records = Records(shape.content, shape.format, shape.record_bytes, shape.seed)
        self.bytes = self.records.total_bytes(self.count)
        self.subjects_per_request = ITEMS_PER_REQUEST if self.records.item_types else 1

        rng = np.random.default_rng([shape.seed, 1])
        clicked = np.flatnonzero(rng.random(self.count) < ACTION_SHARE).tolist()
        delays_ms = rng.integers(window_ms, size=len(clicked)).tolist()
        places = rng.integers(self.subjects_per_request, size=len(clicked)).tolist()
        self.clicks = dict(zip(clicked, map(Click, delays_ms, places, strict=True), strict=True))

    def key(self, serial: int) -> bytes:
        return xxhash.xxh3_128_hexdigest(b"%d" % serial, self.shape.seed).encode()

    def time_ms(self, serial: int) -> int:
        return self.start_ms + serial * self.window_ms * self.shape.record_bytes // self.shape.state_bytes

    def click_time_ms(self, serial: int) -> int:
        return self.time_ms(serial) + self.clicks[serial].delay_ms

    def features(self) -> Iterator[Message]:
        for serial in range(self.count):
            yield self.time_ms(serial), self.features_topic, self.key(serial), self.records.value(serial)

    def actions(self, serials: Iterable[int]) -> Iterator[Message]:
        for serial in serials:
            item = {"item": item_id(self.clicks[serial].place)} if self.records.item_types else {}
            value = msgspec.json.encode({"event": "click", **item})
            yield self.click_time_ms(serial), self.actions_topic, self.key(serial), value

    def clicks_in_order(self) -> list[int]:
        return sorted(self.clicks, key=self.click_time_ms)

    def log(self, address: str, linger_ms: int) -> Log:
        # Whoever logs compressible features compresses them.
        codec = "lz4" if self.shape.content == "realistic" else "none"
        return Log(address, {"compression.type": codec, "linger.ms": linger_ms})

    def load(self, broker: Broker) -> None:
        for topic in (self.features_topic, self.actions_topic):
            broker.create_topic(topic, self.shape.partitions)
        log = self.log(broker.address, linger_ms=50)
        for message in chain(self.features(), self.actions(self.clicks_in_order())):
            log.send(message)
        log.flush()


def new_name() -> str:
    """For a job or a consumer group."""
    return f"bench-{uuid.uuid4().hex[:8]}"


class Log:
    """A producer that partitions as Java's does, waits for room, and fails on any lost record."""

    def __init__(self, address: str, settings: dict[str, str | int]) -> None:
        self._producer = Producer(
            {
                "bootstrap.servers": address,
                "partitioner": "murmur2_random",
                "enable.idempotence": True,
                "message.max.bytes": MAX_MESSAGE_BYTES,
                "queue.buffering.max.kbytes": 128 * KIB,
                "delivery.report.only.error": True,
                "on_delivery": self._fail,
                "log_level": 3,
                **settings,
            }
        )

    def send(self, message: Message) -> None:
        time_ms, topic, key, value = message
        while True:
            try:
                return self._producer.produce(topic, value, key, timestamp=time_ms)
            except BufferError:
                self._producer.poll(0)
                time.sleep(0.002)

    def flush(self) -> None:
        self._producer.flush()

    @staticmethod
    def _fail(error: object, _: object) -> None:
        raise RuntimeError(f"The broker refused a record: {error}")
