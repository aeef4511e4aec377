import time
import uuid
from contextlib import closing

import pytest
from confluent_kafka import Producer

from pipeline.kafka.reader import Reader

pytestmark = pytest.mark.xdist_group("kafka")


class Topic:
    def __init__(self, broker):
        self.name, self.settings = f"reader-{uuid.uuid4().hex}", {"bootstrap.servers": broker.address}
        broker.create_topic(self.name, 3)
        self._producer = Producer(self.settings | {"enable.idempotence": True})

    def send(self, partition, count, size=1):
        for _ in range(count):
            self._producer.produce(self.name, bytes(size), partition=partition)
        assert self._producer.flush(60) == 0


def offsets_until(reader, ends):
    offsets, deadline = {partition: [] for partition in ends}, time.monotonic() + 60
    while any(offsets[partition][-1:] != [end - 1] for partition, end in ends.items()):
        assert time.monotonic() < deadline, offsets
        for partition, batch in reader.poll(0.01).items():
            offsets[partition] += [record.offset for record in batch.records]
    return offsets


def test_every_record_comes_once_and_in_order_over_several_connections(broker):
    topic = Topic(broker)
    ends = {0: 300, 1: 1, 2: 700}
    for partition, count in ends.items():
        topic.send(partition, count, size=10_000)
    with closing(Reader(topic.settings, topic.name, False, gather_s=0.05, connections=2)) as reader:
        for partition in ends:
            reader.start(partition, 0)
        assert offsets_until(reader, ends) == {partition: list(range(end)) for partition, end in ends.items()}


def test_a_trickle_is_held_until_it_is_worth_a_batch_and_a_restart_drops_it(broker):
    topic = Topic(broker)
    topic.send(0, 1)
    with closing(Reader(topic.settings, topic.name, False, gather_s=3600)) as reader:
        reader.start(0, 0)
        assert offsets_until(reader, {0: 1}) == {0: [0]}  # The first after a quiet spell does not wait.
        topic.send(0, 3)
        assert [reader.poll(0.05) for _ in range(5)] == [{}] * 5
        reader.start(0, 2)
        topic.send(0, 1, size=999_000)
        topic.send(0, 1, size=999_000)
        assert offsets_until(reader, {0: 6}) == {0: [2, 3, 4, 5]}
