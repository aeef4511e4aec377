import json

import pytest

from pipeline.kafka.reader import Batch
from pipeline.model import SIDES, Record
from pipeline.worker import intake
from tests.rig import DAY, MINUTE, SECOND, T

STEP_MS = 20 * SECOND


class Reader:
    def __init__(self, log, speed):
        self._log, self._speed, self._offset = log, speed, None

    def start(self, partition, offset):
        self._offset = offset

    def stop(self, partition):
        self._offset = None

    def poll(self, wait_s):
        if self._offset is None:
            return {}
        records = self._log[self._offset : self._offset + self._speed]
        self._offset += len(records)
        return {0: Batch(records, self._offset if self._offset == len(self._log) else None)}


def log_of(times_ms):
    values = (json.dumps({"key": time_ms, "ts": time_ms}).encode() for time_ms in times_ms)
    return [Record(offset, None, None, value) for offset, value in enumerate(values)]


def replay(job, logs, speeds, monkeypatch):
    """Returns the most that each side was ahead of the other, in event time."""
    readers = (Reader(logs[side], speeds[side]) for side in SIDES)
    monkeypatch.setattr(intake, "Reader", lambda *_: next(readers))
    monkeypatch.setattr(intake, "_LEEWAY_BYTES", dict.fromkeys(SIDES, 500))
    both, partition, leads_ms = intake.Intake(job.job, {0: job.partition}), job.partition, []
    both.steer(partition)
    while any(partition.cursor[side] < len(logs[side]) for side in SIDES):
        for side in SIDES:
            for _, batch, reached in both.poll(side, 0):
                partition.feed(side, batch.records, reached, job.now_ms)
                partition.advance()
                both.steer(partition)
        leads_ms.append((partition.cursor["features"] - partition.cursor["actions"]) * STEP_MS)
    return {"features": max(leads_ms), "actions": -min(leads_ms)}


@pytest.mark.parametrize("fast", SIDES)
def test_backlog_with_one_topic_far_faster_holds_little_more_than_live_traffic(rig, fast, monkeypatch):
    job, log = rig().claim(), log_of(range(T, T + DAY, STEP_MS))
    leads_ms = replay(job, dict.fromkeys(SIDES, log), dict.fromkeys(SIDES, 2) | {fast: 30}, monkeypatch)
    assert leads_ms[fast] < 40 * MINUTE
    job.commit("complete")
    assert [click for _, click in job.labels()] == [1] * len(log)


def test_features_do_not_wait_for_actions_that_are_read_to_their_end(rig, monkeypatch):
    logs = {"features": log_of(range(T, T + DAY, STEP_MS)), "actions": log_of([T])}
    leads_ms = replay(rig().claim(), logs, {"features": 30, "actions": 1}, monkeypatch)
    assert leads_ms["features"] > DAY - MINUTE
