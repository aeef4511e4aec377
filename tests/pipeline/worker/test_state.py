"""What the store holds over time."""

import pytest

from pipeline.errors import Failure
from pipeline.join import rows
from pipeline.output.entry import encode_entry
from pipeline.worker import local
from tests.rig import DAY, HOUR, MINUTE, T, make_job


def traffic(job, time_ms):
    job.send("features", *({"key": f"{time_ms}-{n}", "ts": time_ms, "text": "x" * 4000} for n in range(20)))
    job.send("actions", *({"key": f"{time_ms}-{n}", "ts": time_ms, "id": n} for n in range(10, 30)))
    job.commit()


def stored_bytes(job):
    job.store.features.flush()
    job.store.features.table("0").expire()
    return job.store.features.stats().disk_bytes


def test_store_rows_and_commit_log_do_not_grow_with_uptime(rig, monkeypatch):
    monkeypatch.setattr(rows, "_DELETE_EVERY_S", 0)
    job = rig(actions={"id": "id"}, output={"partition_by": "none"}).claim()
    sizes = []
    for step in range(150):
        traffic(job, T + step * 10 * MINUTE)
        row_count = sum(1 for _ in job.store._rows.scan(b"", b"\xff"))
        sizes.append((stored_bytes(job), row_count, len(encode_entry(job.partition.entry))))
    for measure in zip(*sizes, strict=True):
        assert max(measure[-50:]) < 1.3 * max(measure[:50])
    assert len(job.destination.numbers(0)) <= 80 < job.partition.entry.number


def test_old_files_still_expire_after_a_restart(rig):
    job = rig(store={"ttl": "2h"}).claim()
    for step in range(10):
        traffic(job, T + step * MINUTE)
    before = stored_bytes(job)
    job.partition.close(save=True)
    job.close()
    job = rig(job.job).claim(job.logs)
    job.pass_time(T + DAY)
    job.commit()
    assert stored_bytes(job) < before / 4


def test_shorter_ttl_frees_a_full_store_without_a_new_record(rig, tmp_path):
    job = rig(store={"ttl": "2h"}).claim()
    for step in range(10):
        job.pass_time(T + step * 3 * MINUTE)
    job.commit()
    job = rig(make_job(tmp_path), "b").claim(job.logs)
    for _ in range(2):
        job.partition.commit_if_due(hurry=True)
    job.partition.settle(block=True)
    assert job.destination.latest(0).position.horizon_ms == T + 11 * MINUTE


def test_restart_with_the_disk_intact_replays_nothing(rig, monkeypatch):
    job = rig().claim()
    traffic(job, T)
    job.partition.close(save=True)
    job.close()
    monkeypatch.delattr("pipeline.join.core.Join.replay")
    job = rig(job.job).claim(job.logs)
    job.pass_time(T + HOUR)
    assert sum(click for _, click in job.labels()) == 10


def test_partition_that_comes_back_finds_its_stale_store_reconciled(rig):
    first = rig().claim()
    first.now_ms = T + HOUR
    first.send("features", {"key": "kept", "ts": T})
    first.commit()
    first.send("features", {"key": "ahead", "ts": T + HOUR})  # Stored here, and never committed.
    second = rig(first.job, "b")
    second.now_ms = T  # By its clock, that record is invalid.
    second.claim(first.logs).send("actions", {"key": "kept", "ts": T})
    second.commit()
    first.claim(second.logs).commit("complete")
    assert first.labels() == [("kept", 1)]


def test_store_of_another_output_is_not_trusted(rig):
    job = rig().claim()
    job.send("features", {"key": "a", "ts": T, "text": "old"})
    job.commit()
    job.partition.close(save=True)
    job.destination.bucket.delete_folder("_commits")
    job.claim({"features": [], "actions": []}).send("features", {"key": "a", "ts": T, "text": "new"})
    job.commit("complete")
    assert [example["text"] for example in job.examples()] == [b"new"]


def test_store_of_an_unknown_version_is_refused_by_name(rig, monkeypatch):
    job = rig().claim()
    job.partition.close(save=True)
    monkeypatch.setattr(local, "VERSION", 2)
    with pytest.raises(Failure, match="store format 1"):
        job.claim()
