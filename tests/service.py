"""A job on the real broker, run through the command line as a user runs it."""

import io
import json
import re
import signal
import subprocess
import sys
import time
import urllib.request
import uuid
import zlib
from contextlib import closing
from pathlib import Path

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from prometheus_client.parser import text_string_to_metric_families

from pipeline.job import load_job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.sampler import Sampler
from pipeline.output.bucket import open_bucket
from pipeline.output.periods import Periods
from pipeline.records.tfrecord import read_records
from tests.output import parse_example, toml

FIFOJOIN = Path(sys.executable).with_name("fifojoin")


def now_ms():
    return time.time_ns() // 10**6


def eventually(condition, timeout_s=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Process:
    def __init__(self, job_file, flags, command="run"):
        self._log = job_file.with_name(f"{uuid.uuid4().hex[:8]}.log")
        with self._log.open("w") as log:
            self.popen = subprocess.Popen([FIFOJOIN, command, job_file, *flags], stdout=log, stderr=log)

    @property
    def lines(self):
        """Whole ones only."""
        return self._log.read_text().split("\n")[:-1]

    @property
    def log(self):
        return "".join(f"{json.loads(line)['message'] if line[:1] == '{' else line}\n" for line in self.lines)

    @property
    def url(self):
        return eventually(
            lambda: self._alive() and re.search(r"(http://127\.0\.0\.1:\d+)/metrics", self.log)
        )[1]

    def _alive(self):
        assert self.popen.poll() is None, self.log
        return True

    def wait(self, timeout_s=120):
        status = self.popen.wait(timeout_s)
        assert "Traceback" not in self.log, self.log
        return status

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return self.wait()

    def metric(self, name, **labels):
        with urllib.request.urlopen(f"{self.url}/metrics", timeout=30) as reply:
            families = list(text_string_to_metric_families(reply.read().decode()))
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        assert any(name.startswith(family.name) for family in families), f"no metric is named {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Service:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.name = broker, folder, f"job-{uuid.uuid4().hex[:8]}"
        self.topics = {side: f"{self.name}-{side}" for side in ("features", "actions")}
        self.producer = Producer(
            {
                "bootstrap.servers": broker.address,
                "enable.idempotence": True,
                "message.max.bytes": 2**24,
                "log_level": 0,
            }
        )
        self._processes = []
        self.settings = {
            "name": self.name,
            "kafka": {"bootstrap.servers": broker.address},
            "features": {
                "topic": self.topics["features"],
                "key": "key",
                "time": "ts",
                "fields": {"text": "string"},
            },
            "actions": {"topic": self.topics["actions"], "key": "key", "time": "ts"},
            "join": {"window": "10s", "early": "1s", "grace": "1s"},
            "labels": {"click": {}},
            "store": {"path": "state"},
            "output": {"path": "out", "roll": "100ms"},
            "metrics": {"listen": "127.0.0.1:0"},
        }

    def create_topics(self, partitions=1):
        self.partitions = partitions
        for topic in self.topics.values():
            self.broker.create_topic(topic, partitions)

    def write_to_topic(self):
        self.settings["output"] = {"topic": f"{self.name}-examples"}

    def write_to_s3(self, server, bucket):
        self.settings["output"] |= {"path": f"s3://{bucket}/{self.name}", "s3": server.settings}

    def send(self, side, records, producer=None):
        producer = producer or self.producer
        for record in records:
            partition = zlib.crc32(str(record.get("key")).encode()) % self.partitions
            producer.produce(self.topics[side], json.dumps(record), partition=partition)
        assert producer.flush(120) == 0

    def ends(self, side):
        cluster, topic = Cluster({"bootstrap.servers": self.broker.address}), self.topics[side]
        return cluster.high_watermarks(topic, range(cluster.topic(topic).partitions))

    def delete_before(self, side, offset, partition=0):
        admin = AdminClient({"bootstrap.servers": self.broker.address})
        [future] = admin.delete_records([TopicPartition(self.topics[side], partition, offset)]).values()
        future.result()

    def job_file(self, name="job"):
        """Each name has a store of its own, as on another machine."""
        path = self.folder / f"{name}.toml"
        draft = path.with_suffix(".draft")  # A process may be about to read the file.
        draft.write_text(toml(self.settings | {"store": self.settings["store"] | {"path": f"state-{name}"}}))
        draft.replace(path)
        return path

    def start(self, *flags, name="job", command="run"):
        self._processes.append(Process(self.job_file(name), flags, command))
        return self._processes[-1]

    def run(self, *flags, status=0):
        process = self.start("--stop-at-end", *flags)
        assert process.wait() == status, process.log
        return process.log

    def examples(self):
        if topic := self.settings["output"].get("topic"):
            return [parse_example(value) for value in self.read_topic(topic)]
        files = (io.BytesIO(data) for data in self._read_files("examples"))
        return [parse_example(record) for file in files for record in read_records(file)]

    def labels(self):
        return sorted((example["join_key"].decode(), example["click"]) for example in self.examples())

    def rejects(self):
        if topic := self.settings["output"].get("topic"):
            return [json.loads(value) for value in self.read_topic(f"{topic}.rejected")]
        return [json.loads(line) for data in self._read_files("rejected") for line in data.splitlines()]

    def close(self):
        for process in self._processes:
            process.popen.kill()
            process.popen.wait()

    def _read_files(self, top):
        bucket = open_bucket(load_job(self.job_file("reader")))
        for folder in Periods("hour").existing(bucket, top, 0, 2**60):
            yield from (
                bucket.read(f"{folder}/{name}") for name in bucket.children(folder) if name != "_SUCCESS"
            )

    def read_topic(self, topic):
        settings = {"bootstrap.servers": self.broker.address}
        cluster = Cluster(settings)
        if not (found := cluster.topic(topic)):
            return []
        with closing(Sampler(settings)) as sampler:
            bounds = cluster.bounds(topic, range(found.partitions))
            return [
                record.value for number in bounds for record in sampler.read(topic, number, *bounds[number])
            ]
