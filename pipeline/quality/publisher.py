"""Sends a commit's summaries to their topic, as a part of publishing it.

So they are sent only once committed, and before the next entry exists: if their worker dies first, the next
owner sends them before its claim. They can arrive twice, but the first arrivals of one log are in order.
"""

from collections.abc import Callable
from typing import Any, cast

from confluent_kafka import KafkaError, KafkaException, Producer

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.kafka.cluster import TIMEOUT_S, Cluster, client_settings
from pipeline.output.destination import Destination
from pipeline.output.entry import Entry


def prepare_topic(job: Job, cluster: Cluster) -> None:
    """Only partition 0 is used. One monitor reads it all, and the order matters."""
    assert job.monitor
    cluster.ensure_topic(job.monitor.topic, 1, {"retention.ms": str(job.monitor.ttl_ms)})


def with_summaries(destination: Destination, send: Callable[[bytes], None]) -> Destination:
    return cast(Destination, _WithSummaries(destination, send))


class _WithSummaries:
    def __init__(self, destination: Destination, send: Callable[[bytes], None]) -> None:
        self._destination, self._send = destination, send

    def publish(self, entry: Entry) -> None:
        self._destination.publish(entry)
        for summary in entry.summaries:
            self._send(summary)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._destination, name)


class Sender:
    def __init__(self, job: Job) -> None:
        assert job.monitor
        prepare_topic(job, Cluster(job.kafka))
        self._topic = job.monitor.topic
        fixed = {"acks": "all", "linger.ms": 0, "message.timeout.ms": int(2000 * TIMEOUT_S)}
        self._producer = Producer(client_settings(job.kafka, fixed=fixed))

    def send(self, summary: bytes) -> None:
        """Returns once Kafka has it. Any thread may call it."""
        outcomes: list[KafkaError | None] = []
        try:
            self._producer.produce(
                self._topic, summary, partition=0, on_delivery=lambda e, _: outcomes.append(e)
            )
        except KafkaException as failure:
            outcomes.append(failure.args[0])
        while not outcomes:
            self._producer.poll(0.01)
        if error := outcomes[0]:
            problem = f'Kafka did not take a summary for "{self._topic}": {error.str()}'
            if error.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.MSG_SIZE_TOO_LARGE):
                raise Failure(f"{problem}\nLet the job write messages of 1 MB there, or remove [monitor].")
            raise OSError(problem)
