"""The commit protocol, on each kind of output."""

import json
import os
import uuid
from contextlib import closing

import pytest
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.output.bucket import open_bucket
from pipeline.output.destination import Fenced, open_destination
from pipeline.output.files import FileDestination
from pipeline.output.periods import Periods
from tests.output import read_examples
from tests.rig import DAY, HOUR, MINUTE, T, make_job

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture(scope="module")
def s3_bucket(s3):
    s3.create_bucket("commits")
    return "commits"


@pytest.fixture(params=["folder", "s3"])
def output(request):
    if request.param == "folder":
        return {}
    path = f"s3://{request.getfixturevalue('s3_bucket')}/{uuid.uuid4().hex}"
    return {"path": path, "s3": request.getfixturevalue("s3").settings}


def published(job):
    """The files of each folder of examples."""
    bucket = open_bucket(job.job)
    folders = Periods("hour").existing(bucket, "examples", 0, 2**60)
    files = {folder[-2:]: [name[:18] for name in bucket.children(folder)] for folder in folders}
    return {hour: names for hour, names in files.items() if names}  # Some servers list emptied folders.


def stage_example(job, time_ms=T):
    job.send("features", {"key": str(time_ms), "ts": time_ms})
    job.send("actions", {"key": str(time_ms), "ts": time_ms})


def on_action(rig, output, **options):
    return rig(join={"emit": "on_action"}, output=output, **options).claim()


def test_paused_worker_that_wakes_after_losing_its_partition_publishes_nothing(rig, output):
    sleeper = on_action(rig, output)
    stage_example(sleeper)
    heir = rig(sleeper.job, "b").claim(sleeper.logs)
    with pytest.raises(Fenced):
        sleeper.commit()
    assert published(heir) == {}
    heir.commit()
    assert published(heir) == {"00": ["00000-000000000002"]}
    heir.claim()
    assert heir.destination.bucket.children("_staging") == []


def test_worker_that_slept_until_its_next_number_was_pruned_is_still_fenced(rig, output):
    sleeper = on_action(rig, output)
    stage_example(sleeper)
    heir = rig(
        sleeper.job, "b", FileDestination(sleeper.job.output, open_bucket(sleeper.job), kept_entries=1)
    )
    heir.claim(sleeper.logs).commit()
    heir.claim()
    assert heir.destination.numbers(0) == [3]
    with pytest.raises(Fenced):
        sleeper.commit()
    assert published(heir) == {"00": ["00000-000000000002"]}


@pytest.mark.parametrize("retries", [False, True])
def test_commit_whose_reply_is_lost_is_read_back(rig, output, retries, monkeypatch):
    job = on_action(rig, output)
    create = job.destination.bucket.create

    def lose_the_reply(name, data):
        create(name, data)
        if not retries:
            raise OSError("timed out")
        return create(name, data)

    monkeypatch.setattr(job.destination.bucket, "create", lose_the_reply)
    stage_example(job)
    job.commit()
    assert published(job) == {"00": ["00000-000000000001"]}


def test_next_owner_publishes_what_was_committed(rig, output, monkeypatch):
    job = on_action(rig, output)
    stage_example(job)
    monkeypatch.setattr(job.destination, "publish", lambda entry: None)
    job.commit()
    assert published(job) == {}
    rig(job.job, "b").claim(job.logs).commit()
    assert published(job) == {"00": ["00000-000000000001"]}


def test_folder_is_marked_once_every_partition_has_sealed_it_and_then_never_changes(rig, output):
    changes = {"store": {"ttl": "1d"}, "partitions": 2}
    first = on_action(rig, output, **changes)
    second = on_action(rig, output, name="b", number=1, **changes)
    stage_example(first)
    for job, mark in ((first, []), (second, ["_SUCCESS"])):
        job.send("features", *({"key": n, "ts": T + HOUR + 16 * MINUTE} for n in range(4)))
        job.send("actions", *({"key": -n, "ts": T + HOUR + 16 * MINUTE} for n in range(1, 5)))
        job.commit()
        assert published(job) == {"00": ["00000-000000000001", *mark]}
    stage_example(first, T + 1)
    first.commit()
    assert published(first) == {"00": ["00000-000000000001", "_SUCCESS"], "01": ["00000-000000000002"]}


def test_retention_deletes_only_folders_that_are_old_enough(rig, output):
    job = on_action(rig, output | {"retention": "2h"})
    for hours in (-1, 0, 1, 2, 3):
        stage_example(job, T + hours * HOUR)
        job.commit()
    job.pass_time(T + 3 * HOUR + 20 * MINUTE)
    job.commit()
    assert list(published(job)) == ["01", "02", "03"]
    assert not (job.out / "examples/date=2025-12-31").exists()


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_reader_sees_only_whole_files_however_large(rig, compression):
    job = on_action(rig, {"compression": compression})
    texts = [os.urandom(size).hex() for size in (1, 3_000_000, 2047, 700_000, 5_000_000, 9)]
    for n, text in enumerate(texts):
        job.send("features", {"key": n, "ts": T, "text": text})
        job.send("actions", {"key": n, "ts": T})
    assert not list(job.out.rglob("*.tfrecord*"))
    assert [example["text"].decode() for example in job.examples()] == texts
    [file] = job.destination.read(0, 1).files
    assert (file.records, file.size_bytes) == (6, (job.out / file.path).stat().st_size)


def test_failed_sync_commits_nothing(rig, monkeypatch):
    job = on_action(rig, {})
    stage_example(job)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Bad file"):
        patch.setattr(os, "fsync", lambda descriptor: os.close(-1))
        job.commit()
    assert (job.destination.numbers(0), read_examples(job.out)) == ([0], [])
    assert job.claim().labels() == [(str(T), 1)]


def test_entry_of_an_unknown_version_or_with_damage_is_refused_by_name(rig):
    job = rig().claim()
    entry = job.out / "_commits/00000/000000000000.json"
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"version": 99}))
    with pytest.raises(Failure, match=r"000000000000\.json has commit log format 99"):
        job.claim()
    entry.write_text('{"version": 1, "job"')
    with pytest.raises(Failure, match=r"000000000000\.json is damaged"):
        job.claim()


def test_server_without_conditional_writes_is_refused(tmp_path, monkeypatch):
    destination = open_destination(make_job(tmp_path))
    monkeypatch.setattr(destination.bucket, "create", lambda name, data: True)
    with pytest.raises(Failure, match="If-None-Match"):
        destination.prepare(1, b"{}")


def test_kafka_fences_the_former_owner_of_a_topic_output(rig, broker, tmp_path):
    name = uuid.uuid4().hex
    broker.create_topic(name, 1)
    job = make_job(tmp_path)
    job = replace(
        job,
        kafka={"bootstrap.servers": broker.address},
        features=replace(job.features, topic=name),
        output=replace(job.output, path=None, topic=f"{name}-examples"),
    )
    sleeper, heir = rig(job), rig(job, "b")
    with closing(sleeper.destination), closing(heir.destination):
        for worker in (sleeper, heir):
            worker.destination.prepare(1, b"{}")
        sleeper.claim().send("features", {"key": "a", "ts": T + DAY})
        heir.claim()
        with pytest.raises(Fenced):
            sleeper.commit("complete")
        assert (heir.destination.latest(0).owner, heir.destination.parse_spec()) == ("b", b"{}")
