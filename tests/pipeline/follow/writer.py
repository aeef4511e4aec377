"""Commits numbered records to an output through the real commit log, as a worker would."""

import uuid
from collections import Counter

from pipeline.job import load_job
from pipeline.join.position import Position
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import open_destination
from pipeline.output.entry import Inputs
from pipeline.worker.plan import prepare_output
from tests.output import toml

HOUR_MS = 3_600_000
START_MS = 500_000 * HOUR_MS


class Writer:
    def __init__(self, folder, partitions=1, broker=None, **output):
        name = f"follow-{uuid.uuid4().hex[:8]}"
        settings = {
            "name": name,
            "kafka": {"bootstrap.servers": broker.address if broker else "${UNSET_FOR_READERS}"},
            "features": {"topic": f"{name}-features"},
            "actions": {"topic": f"{name}-actions"},
            "join": {"window": "1m"},
            "labels": {"click": {}},
            "output": {"topic": name, **output} if broker else output,
        }
        folder.mkdir(exist_ok=True)
        self.path, self.out = folder / "job.toml", folder / "out"
        self.path.write_text(toml(settings))
        self.job = load_job(self.path, kafka=broker is not None)
        if broker:
            broker.create_topic(self.job.features.topic, partitions)
        self.destination = open_destination(self.job)
        prepare_output(self.job, self.destination, partitions)
        inputs = Inputs(partitions, "features", "actions")
        self.logs = [CommitLog(self.job, inputs, self.destination, n, "test") for n in range(partitions)]
        self.entries = [log.claim(Position.start) for log in self.logs]
        self.written = []

    def commit(self, count, partition=0, hours=(0,), sealed_hour=0, publish=True):
        """`count` records for each of the hours, and a reject. Returns the records."""
        log, previous = self.logs[partition], self.entries[partition]
        staging, before = self.destination.stage(previous), len(self.written)
        for hour in hours:
            records = [b"%d" % (len(self.written) + index) for index in range(count)]
            staging.add_examples(START_MS + hour * HOUR_MS, [[record] for record in records])
            staging.add_reject(START_MS + hour * HOUR_MS, b"{}")
            self.written += records
        position = Position.start()
        position.first_ms, position.counts = START_MS, Counter()
        entry = log.next_entry(
            previous, position, START_MS + sealed_hour * HOUR_MS, staging.seal(), "running"
        )
        if publish:
            log.commit(entry, previous, staging)
        else:
            self.destination.append(entry, staging)
        self.entries[partition] = entry
        return self.written[before:]

    def files(self):
        return sorted(self.out.glob("examples/**/*.tfrecord*"))
