"""fifojoin alone under live load: whether it stays steady, and the delay from action to example."""

import os
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.join import job_file
from benchmarks.join.arena import scratch_folder
from benchmarks.join.cells import Cell
from benchmarks.join.check import check_examples, read_examples
from benchmarks.join.measure import Failed, Running, launch
from benchmarks.join.race import new_broker, require_disk
from benchmarks.join.tf_example import Example
from benchmarks.join.traffic import now_ms, traffic
from benchmarks.join.workload import GIB, JOBS, MIB, Workload, new_name
from devtools.kafka import Broker
from devtools.server import HOST, free_ports

_EXAMPLES_TOPIC = "live-examples"
TO_TOPIC = {"path": None, "topic": _EXAMPLES_TOPIC}
# The window is as short as it takes to hold the cell's state, and these have to be short beside it.
_SLACK = {"early": "1s", "grace": "3s"}
_RETENTION_S = 20
_TRIMMED = {"retention.ms": _RETENTION_S * 1000, "segment.bytes": 128 * MIB}
_DEFAULT_ROLL_S = 60
_SAMPLES = 180

Arrival = tuple[float, Any]  # when a trainer could first read an example, in ms, and the example


class FolderOutput:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def arrivals(self, wait_s: float) -> Iterator[Arrival]:
        time.sleep(wait_s)
        for path in list(self._folder.glob("examples/**/*.tfrecord")):
            status = path.stat()
            if status.st_size:
                yield from ((status.st_ctime * 1000, example) for example in read_examples([path]))
                os.truncate(path, 0)  # Half an hour of output would not fit the disk.

    def close(self) -> None:
        pass


class TopicOutput:
    def __init__(self, broker: Broker, partitions: int) -> None:
        broker.create_topic(_EXAMPLES_TOPIC, partitions, _TRIMMED)
        eager = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 1, "isolation.level": "read_committed"}
        self._consumer = Consumer({"bootstrap.servers": broker.address, "group.id": new_name(), **eager})
        self._consumer.assign(
            [TopicPartition(_EXAMPLES_TOPIC, n, OFFSET_BEGINNING) for n in range(partitions)]
        )

    def arrivals(self, wait_s: float) -> Iterator[Arrival]:
        if first := self._consumer.poll(wait_s):
            messages = [first, *self._consumer.consume(1000, 0)]
            arrived_ms = time.time() * 1000
            for message in messages:
                if error := message.error():
                    raise Failed(f"Could not read the examples: {error}")
                yield arrived_ms, Example.FromString(message.value())

    def close(self) -> None:
        self._consumer.close()


class Watch:
    """Follows one run: samples the job's vital signs, and times its examples on their way to the check."""

    def __init__(self, workload: Workload, folder: Path, output: FolderOutput | TopicOutput) -> None:
        self.listen = f"{HOST}:{free_ports(1)[0]}"
        self.samples: list[dict[str, float]] = []
        self.delays_ms: list[float] = []
        self._workload = workload
        self._folder = folder
        self._output = output
        self._sampled_ms = self._records_read = 0.0

    def metric(self, name: str, **labels: str) -> float:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.listen}/metrics", timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def is_ready(self) -> bool:
        with suppress(OSError):
            return self.metric("fifojoin_partitions", role="live") == self._workload.shape.partitions
        return False

    def examples(self, running: Running, sender: Connection, finish: list[str]) -> Iterator[Any]:
        start_ms, end_ms = self._workload.start_ms, self._workload.time_ms(self._workload.count)
        self._sampled_ms = start_ms
        while not sender.poll():
            running.require_alive()
            for arrived_ms, example in self._output.arrivals(0.05):
                action_time = example.features.feature.get("join_action_time_ms")
                if action_time and arrived_ms < end_ms:  # Afterwards the load is gone.
                    self.delays_ms.append(arrived_ms - action_time.int.value[0])
                yield example
            if self._sampled_ms + max(1000, (end_ms - start_ms) / _SAMPLES) <= now_ms() < end_ms:
                self._sample(running)
        running.stop()
        with launch(finish, self._folder) as finishing:
            finishing.finish()
        came = True
        while came:
            came = False
            for _, example in self._output.arrivals(2):
                came = True
                yield example

    def _sample(self, running: Running) -> None:
        records_read, at_ms = self.metric("fifojoin_records_total", side="features"), now_ms()
        mib = (records_read - self._records_read) * self._workload.bytes / self._workload.count / MIB
        sample = {
            "seconds": (at_ms - self._workload.start_ms) / 1000,
            "mib_per_s": mib * 1000 / (at_ms - self._sampled_ms),
            "lag_records": self.metric("fifojoin_lag_records", side="features"),
            "rss_mib": sum(running.each(lambda process: process.memory_info().rss)) / MIB,
            "descriptors": sum(running.each(lambda process: process.num_fds())),
            "disk_mib": _disk_bytes(self._folder / "state") / MIB,
        }
        self.samples.append(sample)
        self._sampled_ms, self._records_read = at_ms, records_read


def _disk_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total


def run(cell: Cell, bytes_per_s: int, seconds: float, output: Mapping[str, Any]) -> dict[str, Any]:
    """`output` holds changes to the job's `[output]`. Raises unless every example is right."""
    shape, job = replace(cell.shape, total_bytes=int(bytes_per_s * seconds)), JOBS[cell.job]
    on_disk_s = min(seconds, _RETENTION_S + 10) + min(seconds, _DEFAULT_ROLL_S)
    require_disk(shape.state_bytes + bytes_per_s * on_disk_s + GIB)
    workload = Workload(shape, "live", window_ms=shape.state_bytes * 1000 // bytes_per_s)
    with new_broker({"log.retention.check.interval.ms": 1000}) as broker, scratch_folder() as folder:
        broker.create_topic(workload.features_topic, shape.partitions, _TRIMMED)
        broker.create_topic(workload.actions_topic, shape.partitions)
        reader = TopicOutput(broker, shape.partitions) if "topic" in output else FolderOutput(folder / "out")
        watch = Watch(workload, folder, reader)
        changes = {"join": _SLACK, "output": output, "metrics": {"listen": watch.listen}}
        path = job_file.write(folder, broker.address, workload, job, changes)
        serve, finish = (job_file.run_command(path, cell.workers, to_the_end=end) for end in (False, True))
        with closing(reader), launch(serve, folder) as running:
            running.wait_until(watch.is_ready, 0.1)
            with traffic(workload, broker.address) as sender:
                written = check_examples(watch.examples(running, sender, finish), workload, job)
                load_lag_ms = sender.recv()
    destination = "a topic" if "topic" in output else f"a folder, roll {output.get('roll', 'as by default')}"
    percentiles = {"p50": 50, "p99": 99, "max": 100} if watch.delays_ms else {}
    return {
        "title": f"{replace(cell, shape=shape)}, {bytes_per_s / MIB:g} MiB/s to {destination}",
        "written": written,
        "load_lag_ms": load_lag_ms,
        "delay_ms": {name: float(np.percentile(watch.delays_ms, rank)) for name, rank in percentiles.items()},
        "samples": watch.samples,
    }
