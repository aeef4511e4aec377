"""One real partition, with its store and its output folder, driven by hand."""

import json
from concurrent.futures import ThreadPoolExecutor

from pipeline.job import parse_job
from pipeline.join.position import Position
from pipeline.model import Record
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import open_destination
from pipeline.output.entry import Inputs
from pipeline.records import formats_for
from pipeline.worker.local import LocalStore
from pipeline.worker.partition import Partition, Shared
from tests.output import read_examples, read_rejects, toml

T = 1_767_225_600_000
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


def make_job(folder, **changes):
    settings = {
        "features": {"key": "key", "time": "ts", "fields": {"text": "string"}},
        "actions": {"key": "key", "time": "ts"},
        "join": {"window": "15m"},
        "labels": {"click": {}},
        "output": {"path": "out"},
    }
    tables = {name: settings.get(name, {}) | changes.get(name, {}) for name in settings | changes}
    return parse_job(toml({"name": "rig", **tables}), folder, kafka=False)


class Rig:
    def __init__(self, job, name="a", destination=None, number=0, partitions=1):
        self.job, self.out = job, job.path.parent / "out"
        self.now_ms = T + 30 * DAY
        self.logs = {"features": [], "actions": []}
        self.store = LocalStore(job, job.store.path / name, buffer_bytes=2**20, file_bytes=2**16)
        self._executor = ThreadPoolExecutor(1)
        self._shared = Shared(
            job, formats_for(job), self.store, self._executor, lambda side, _, at: {side: at}
        )
        self.destination = destination or open_destination(job)
        self._log = CommitLog(job, Inputs(partitions, "f", "a"), self.destination, number, name)
        self._number = number

    @property
    def position(self):
        return self.partition.join.position

    def claim(self, logs=None):
        """Takes the partition, and reads whatever the logs have that it needs."""
        self.logs = logs or self.logs
        self.partition = Partition(self._shared, self._number, self._log)
        self.partition.claim(Position.start)
        self.partition.settle(block=True)
        self._read()
        return self

    def send(self, side, *records, timestamp_ms=None):
        log = self.logs[side]
        log += [
            Record(len(log) + n, timestamp_ms, None, json.dumps(r).encode()) for n, r in enumerate(records)
        ]
        self._read()

    def pass_time(self, time_ms, *sides):
        """Enough other traffic to move the clocks."""
        for side in sides or self.logs:
            self.send(side, *({"key": f"~{time_ms}-{n}", "ts": time_ms} for n in range(4)))

    def commit(self, state="running"):
        while not self.partition.advance(to_the_end=state == "complete"):
            pass
        self.partition.commit(state)
        self.partition.settle(block=True)

    def examples(self):
        """Once committed, and without those of `pass_time`."""
        self.commit()
        return [example for example in read_examples(self.out) if not example["join_key"].startswith(b"~")]

    def labels(self):
        return [(example["join_key"].decode(), example["click"]) for example in self.examples()]

    def reasons(self):
        self.commit()
        return [reject["reason"] for reject in read_rejects(self.out) if '"~' not in reject["payload"]]

    def close(self):
        self._executor.shutdown()
        self.store.close()

    def _read(self):
        while wanted := [
            s for s, log in self.logs.items() if self.partition.wanted(s) not in (None, len(log))
        ]:
            for side in wanted:
                log = self.logs[side]
                self.partition.feed(side, log[self.partition.wanted(side) :], len(log), self.now_ms)
        while not self.partition.advance():
            pass
