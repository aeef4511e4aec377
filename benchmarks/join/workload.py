"""A seeded pair of logs, and how it gets into the broker."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from confluent_kafka import Producer

from benchmarks.join.records import ITEMS_PER_REQUEST, Records, item_id
from devtools.kafka import MAX_MESSAGE_BYTES, Broker

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
ACTION_SHARE = 0.12
WINDOW_MS = 15 * 60_000
EARLY_MS = GRACE_MS = 30_000
KEY_SIZE = 32
CLICK = b'{"event":"click"}'
_START_MS = 1_735_689_600_000  # 2025-01-01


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


class Workload:
    """Requests are evenly spaced in event time. Some get one click, at a uniform delay in the window."""

    def __init__(self, shape: Shape, name: str) -> None:
        self.shape = shape
        self.features_topic = f"{name}-features"
        self.actions_topic = f"{name}-actions"
        self.count = shape.total_bytes // shape.record_bytes
        self.records = Records(shape.content, shape.format, shape.record_bytes, shape.seed)
        self.bytes = self.records.total_bytes(self.count)
        self.subjects_per_request = ITEMS_PER_REQUEST if self.records.item_types else 1

        rng = np.random.default_rng([shape.seed, 1])
        self.keys = [rng.bytes(KEY_SIZE // 2).hex().encode() for _ in range(self.count)]
        step_ms = WINDOW_MS * shape.record_bytes / shape.state_bytes
        self.times_ms = [_START_MS + int(serial * step_ms) for serial in range(self.count)]
        clicked = np.flatnonzero(rng.random(self.count) < ACTION_SHARE).tolist()
        # A request's serial -> the action's time, and the place of its item.
        self.actions: dict[int, tuple[int, int]] = {
            serial: (
                self.times_ms[serial] + int(rng.integers(WINDOW_MS)),
                int(rng.integers(self.subjects_per_request)),
            )
            for serial in clicked
        }

    @cached_property
    def serials(self) -> dict[bytes, int]:
        return {key: serial for serial, key in enumerate(self.keys)}

    def load(self, broker: Broker) -> None:
        for topic in (self.features_topic, self.actions_topic):
            broker.create_topic(topic, self.shape.partitions)
        # Whoever logs compressible features compresses them.
        codec = "lz4" if self.shape.content == "realistic" else "none"
        log = Log(broker.address, {"compression.type": codec, "linger.ms": 50})
        for serial, key in enumerate(self.keys):
            log.send(self.features_topic, key, self.records.value(serial), self.times_ms[serial])
        for serial, (time_ms, place) in sorted(self.actions.items(), key=lambda action: action[1]):
            with_item = b'{"event":"click","item":"%b"}' % item_id(place).encode()
            value = with_item if self.records.item_types else CLICK
            log.send(self.actions_topic, self.keys[serial], value, time_ms)
        log.flush()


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

    def send(self, topic: str, key: bytes, value: bytes, time_ms: int) -> None:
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
