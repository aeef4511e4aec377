"""How soon a job works again: after a kill, after a lost disk, and through a standby.

python -m benchmarks.recovery [GIB]
"""

import json
import re
import shutil
import subprocess
import sys
import time
import tomllib
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.join import job_file
from benchmarks.join.check import check_examples, read_examples
from benchmarks.join.race import new_broker, require_disk, scratch_folder
from benchmarks.join.workload import GIB, JOBS, MIB, Shape, Workload
from pipeline.kafka.cluster import Cluster

_JOB = JOBS["on_action"]
_ROUNDS = 3


def when(condition: Callable[[], object]) -> float:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)
    return time.monotonic()


class Machine:
    """One `fifojoin run` with a store of its own."""

    def __init__(self, folder: Path, job_text: str, cleanup: ExitStack) -> None:
        folder.mkdir()
        (folder / "job.toml").write_text(job_text)
        self.folder, self._cleanup = folder, cleanup
        self._command = job_file.run_command(folder / "job.toml", 1, to_the_end=False)

    def start(self) -> float:
        log, started = self.folder / "log", time.monotonic()
        with log.open("w") as file:
            self._process = subprocess.Popen(self._command, stderr=file)
        self._cleanup.callback(self.kill)
        when(lambda: "/metrics" in log.read_text())
        self._url = re.findall(r"http://\S+/metrics", log.read_text())[0]
        return started

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def metric(self, name: str, **labels: str) -> float:
        with urllib.request.urlopen(self._url) as reply:
            samples = [s for f in text_string_to_metric_families(reply.read().decode()) for s in f.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def partitions(self, role: str) -> float:
        return self.metric("fifojoin_partitions", role=role)


def one_round(address: str, workload: Workload, folder: Path, cleanup: ExitStack) -> dict[str, float]:
    count, figures = workload.shape.partitions, {}
    changes: job_file.Tables = {
        "store": {"ttl": "1d", "standbys": 1},  # Nothing expires, so all of it is state.
        "output": {"path": str(folder / "out"), "roll": "2s"},
    }
    job_text = job_file.write(folder, address, workload, _JOB, changes).read_text()
    name = tomllib.loads(job_text)["name"]
    first, second = (Machine(folder / machine, job_text, cleanup) for machine in "ab")

    first.start()
    began = when(lambda: first.partitions("live") == count)
    ended = when(lambda: first.metric("fifojoin_records_total") == workload.count + len(workload.clicks))
    figures["ingest, MiB/s"] = workload.bytes / MIB / (ended - began)
    time.sleep(3)  # for the last commit

    first.kill()
    began = first.start()
    figures["restart after SIGKILL, s"] = when(lambda: first.partitions("live") == count) - began

    first.kill()
    shutil.rmtree(first.folder / "state")
    first.start()
    began = when(lambda: first.partitions("restoring"))
    figures["refill, MiB/s"] = (
        workload.bytes / MIB / (when(lambda: first.partitions("live") == count) - began)
    )

    second.start()
    when(
        lambda: all(m.partitions(role) == count / 2 for m in (first, second) for role in ("live", "standby"))
    )
    time.sleep(1)
    cluster, killed = Cluster({"bootstrap.servers": address}), time.monotonic()
    first.kill()
    noticed = when(lambda: len(cluster.members(name)) == 1)
    taken = when(lambda: second.partitions("live") == count)
    figures["takeover after the group notices, s"] = taken - noticed
    figures["takeover after SIGKILL, s"] = taken - killed
    check_examples(read_examples(sorted((folder / "out").glob("examples/**/*.tfrecord"))), workload, _JOB)
    return figures


def main() -> None:
    size = int(float(sys.argv[1]) * GIB) if sys.argv[1:] else 6 * GIB
    require_disk(3.5 * size)
    rounds = []
    with new_broker() as broker:
        workload = Workload(Shape(total_bytes=size, state_bytes=size), "recovery")
        workload.load(broker)
        for _ in range(_ROUNDS):
            with scratch_folder() as folder, ExitStack() as cleanup:
                rounds.append(one_round(broker.address, workload, folder, cleanup))
    print(f"{size / GIB:g} GiB of state in 64 KiB records; the median of {_ROUNDS} rounds, then each")
    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        print(f"{name:40}{median(values):8.1f}  ", *(f"{value:.1f}" for value in values))
    results = Path(__file__).with_name("results")
    results.mkdir(exist_ok=True)
    (results / time.strftime("recovery-%Y%m%d-%H%M%S.json")).write_text(json.dumps(rounds, indent=1))


if __name__ == "__main__":
    main()
