"""Sends the traffic through an embedded broker and the real worker.

The broker is librdkafka's mock cluster. It keeps only the last 5 MiB of a partition, so the traffic goes
in bursts that fit, each once the worker has read the one before.
"""

import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import msgspec
from confluent_kafka import Producer

from jobs.demo.logs import PARTITIONS, Sender
from jobs.demo.traffic import Event, Traffic
from jobs.run.display import Display
from jobs.run.supervisor import Supervisor
from jobs.run.workers import worker_tasks
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.job.settings import Secrets
from pipeline.kafka.cluster import TIMEOUT_S, client_settings
from pipeline.metrics.status import Status
from pipeline.model import SIDES
from pipeline.worker.plan import make_plan

_BURST_BYTES = 4 * 2**20  # a partition
_STALL_S = 60.0


def join_traffic(job: Job, traffic: Traffic, should_stop: Callable[[], bool]) -> Status:
    with _embedded_broker() as servers, ThreadPoolExecutor(1, "traffic") as thread:
        job = msgspec.structs.replace(job, kafka=Secrets({"bootstrap.servers": servers}))
        sent = Counter((event.side, _partition_of(event)) for event in traffic.events)
        ends = {side: {number: sent[side, number] for number in range(PARTITIONS)} for side in SIDES}
        plan = replace(make_plan(job), ends=ends, close_windows=True)
        has_ended = threading.Event()
        supervisor = Supervisor(lambda: should_stop() or (feeding.done() and bool(feeding.exception())))
        feeding = thread.submit(_feed, traffic, servers, supervisor.status, has_ended)
        try:
            with Display(job, supervisor.status):
                supervisor.run(worker_tasks(plan))
        finally:
            has_ended.set()
        feeding.result()
        return supervisor.status()


@contextmanager
def _embedded_broker() -> Iterator[str]:
    """It listens on loopback, for as long as the client that holds it lives."""
    with Producer(client_settings({"test.mock.num.brokers": 1})) as holder:
        for side in SIDES:  # Asking for a topic creates it.
            [broker] = holder.list_topics(side, timeout=TIMEOUT_S).brokers.values()
        yield f"{broker.host}:{broker.port}"


def _feed(traffic: Traffic, servers: str, status: Callable[[], Status], has_ended: threading.Event) -> None:
    sender, sent = Sender(traffic, {"bootstrap.servers": servers}), 0
    for burst in _bursts(traffic):
        deadline_s = time.monotonic() + _STALL_S
        while sum(status().counts[f"{side}.read"] for side in SIDES) < sent:
            if has_ended.wait(0.01):
                return
            if time.monotonic() > deadline_s:
                raise Failure("The worker has stopped reading. The log above has the cause.")
        sender.send(burst)
        sent += len(burst)


def _partition_of(event: Event) -> int:
    """Where librdkafka's default partitioner puts it."""
    return zlib.crc32(event.visit.key.encode()) % PARTITIONS


def _bursts(traffic: Traffic) -> Iterator[list[Event]]:
    record_bytes = max(len(traffic.features(visit)) for visit in traffic.visits[:100]) + 100
    burst: list[Event] = []
    sizes = Counter[int]()
    for event in traffic.events:
        burst.append(event)
        sizes[partition := _partition_of(event)] += record_bytes * (event.side == "features")
        if sizes[partition] >= _BURST_BYTES:
            yield burst
            burst, sizes = [], Counter()
    yield burst
