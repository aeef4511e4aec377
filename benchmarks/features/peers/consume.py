"""Reads topics and does nothing else: BROKER COUNT TOPIC... Prints the bytes that it has read."""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

broker, count, *topics = sys.argv[1:]
consumer = Consumer(
    {
        "bootstrap.servers": broker,
        "group.id": "unused",
        "enable.auto.commit": False,
        "check.crcs": True,
        "fetch.queue.backoff.ms": 5,
        "fetch.wait.max.ms": 10,
    }
)
numbers = {topic: consumer.list_topics(topic).topics[topic].partitions for topic in topics}
consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for topic in topics for n in numbers[topic]])
left, size_bytes = int(count), 0
while left:
    messages = consumer.consume(min(left, 1000), 10)
    size_bytes += sum(len(message.value() or b"") for message in messages)
    left -= len(messages)
print(size_bytes)
