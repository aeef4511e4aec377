"""What a release has stored must open in every later one. Each version adds an archive, and none changes."""

import tarfile
from pathlib import Path

import pytest

from pipeline.model import Record
from tests.rig import HOUR, T

JOB = {"join": {"correct_until": "30m"}, "actions": {"id": "id"}}
ARCHIVES = Path(__file__).with_name("stored")


def leave_work_unfinished(job):
    """How each archive was made, from the `state` and `out` folders that this leaves."""
    job.send("features", *({"key": key, "ts": T, "text": key * 9} for key in ("clicked", "passed", "passed")))
    job.send("actions", *({"key": key, "ts": T, "id": 1} for key in ("clicked", "early")), {"key": None})
    job.commit()
    job.partition.close(save=True)


@pytest.mark.parametrize("archive", ["version-1.tar.xz"])
def test_store_and_commit_log_of_a_release_are_taken_up_whole(rig, tmp_path, archive):
    with tarfile.open(ARCHIVES / archive) as stored:
        stored.extractall(tmp_path, filter="data")
    unreadable = {side: [Record(n, None, None, None) for n in range(3)] for side in ("features", "actions")}
    job = rig(**JOB).claim(unreadable)  # So nothing can come from a replay.
    job.send("features", {"key": "early", "ts": T, "text": "new"}, {"key": "clicked", "ts": T})
    job.send("actions", {"key": "clicked", "ts": T, "id": 1})
    job.pass_time(T + HOUR)
    seen = [(example["text"], example["click"]) for example in job.examples()]
    assert seen == [(b"clicked" * 9, 1), (b"passed" * 9, 0), (b"new", 1)]
    assert (job.position.counts["features.duplicate"], job.position.counts["actions.repeat"]) == (2, 1)
    assert job.reasons() == ["invalid"]
