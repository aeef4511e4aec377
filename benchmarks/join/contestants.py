"""Who takes part, and the command that makes each of them do one trial."""

import json
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from benchmarks.join import job_file
from benchmarks.join.workload import EARLY_MS, GRACE_MS, Job, Workload, new_name
from devtools import maven
from devtools.cache import cached_folder

JVM_PEERS = {"flink": "FlinkJoin", "streams": "StreamsJoin"}
PEERS = (*JVM_PEERS, "quix")
NAMES = ("bare", "fifojoin", *PEERS)
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Trial:
    broker: str
    workload: Workload
    job: Job
    workers: int
    folder: Path


class Contestant:
    """`spec` is a name, then any changes to its settings: `flink,blob_files=false,kafka/fetch.max.bytes=9`.

    For fifojoin, the changes go into the job file: `fifojoin,output/roll=5s`.
    """

    def __init__(self, spec: str) -> None:
        self.spec = spec
        self.name, *changes = spec.split(",")
        if self.name not in NAMES:
            raise ValueError(f"{self.name!r} is not one of {', '.join(NAMES)}")
        self.is_resident = self.name in JVM_PEERS  # One process does all trials, and so stays warm.
        settings = tomllib.loads((_HERE / "settings.toml").read_text())
        self.settings = settings.get(self.name, {})
        if self.name in PEERS:
            self.settings["env"] = settings["peers"]["env"]
        for change in changes:
            path, text = change.split("=", 1)
            table, _, key = path.rpartition("/")
            (self.settings.setdefault(table, {}) if table else self.settings)[key] = _value(text)

    def outputs(self, folder: Path) -> list[Path]:
        pattern = "*.copy" if self.name == "bare" else "examples/**/*.tfrecord"
        return sorted((folder / "out").glob(pattern))

    def program(self) -> list[str]:
        """Fetches and builds a peer on first use."""
        env = ["env", *(f"{name}={value}" for name, value in self.settings.get("env", {}).items())]
        if self.name in JVM_PEERS:
            return [*env, "java", *self.settings["jvm"].split(), "-Djava.io.tmpdir=.", *self._java_class()]
        if self.name == "quix":
            return [*env, self._python(), "-m", "benchmarks.join.peers.quix_join"]
        return [sys.executable, "-m", "benchmarks.join.bare_loop"]

    def command(self, trial: Trial) -> list[str]:
        if self.name == "fifojoin":
            job = job_file.write(trial.folder, trial.broker, trial.workload, trial.job, self.settings)
            return job_file.run_command(job, trial.workers, to_the_end=True)
        return [*self.program(), str(self.write_task(trial))]

    def write_task(self, trial: Trial) -> Path:
        """What the bare loop and the peers get in place of a job file."""
        (trial.folder / "out" / "examples").mkdir(parents=True)
        path = trial.folder / "task.json"
        path.write_text(json.dumps(self._task(trial)))
        return path

    def _task(self, trial: Trial) -> dict[str, Any]:
        workload = trial.workload
        return {
            "name": new_name(),
            "broker": trial.broker,
            "features_topic": workload.features_topic,
            "actions_topic": workload.actions_topic,
            "records": _records_per_partition(trial.broker, workload),
            "record_bytes": workload.shape.record_bytes,
            "bytes": workload.bytes,
            "format": workload.shape.format,
            "fields": workload.records.types,
            "item_fields": workload.records.item_types,
            "emit": trial.job.emit,
            "negative_rate": trial.job.negative_rate,
            "window_ms": workload.window_ms,
            "early_ms": EARLY_MS,
            "grace_ms": GRACE_MS,
            "workers": trial.workers,
            "output": str(trial.folder / "out"),
            "state": str(trial.folder / "state"),
            "settings": self.settings,
        }

    def _java_class(self) -> list[str]:
        main = JVM_PEERS[self.name]
        jars = maven.classpath(self.name, self.settings["artifacts"])
        sources = [_HERE / "peers" / f"{name}.java" for name in (main, "Task", "Join", "Examples")]

        def build(folder: Path) -> None:
            subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", folder, *sources], check=True)

        recipe = jars + "".join(source.read_text() for source in sources)
        return ["-cp", f"{cached_folder(f'{self.name}-classes', recipe, build)}:{jars}", main]

    def _python(self) -> str:
        requirements = self.settings["requirements"]

        def build(folder: Path) -> None:
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)

        return str(cached_folder(self.name, f"{sys.executable} {requirements}", build) / "bin" / "python")


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _records_per_partition(broker: str, workload: Workload) -> list[int]:
    """Of both topics together. The peers stop by these counts, as their inputs have no end."""
    consumer = Consumer({"bootstrap.servers": broker, "group.id": new_name()})
    topics = (workload.features_topic, workload.actions_topic)
    counts = [
        sum(consumer.get_watermark_offsets(TopicPartition(topic, partition))[1] for topic in topics)
        for partition in range(workload.shape.partitions)
    ]
    consumer.close()
    return counts
