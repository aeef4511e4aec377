import os
import pty
import signal
import subprocess
import sys
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path

import pytest

from jobs.backfill.joining import FileJoin
from jobs.backfill.scratch import scratch_folder
from pipeline.errors import Failure, UsageError
from pipeline.job import load_job
from pipeline.join.position import Position
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import open_destination
from pipeline.output.entry import Inputs
from pipeline.records.tfrecord import read_records
from pipeline.worker.local import LocalStore
from tests.jobs.backfill.project import FIELDS, click, request

BOTH = [("a", 1), ("b", 0)]
ARGUMENTS = ["backfill", "job.toml", "--features", "features.jsonl", "--actions", "actions.jsonl"]
SIGNAL_AT = """
import os, pkgutil, sys
from jobs.cli import main
owner, method, number = pkgutil.resolve_name(sys.argv.pop(1)), sys.argv.pop(1), int(sys.argv.pop(1))
setattr(owner, method, lambda *_: os.kill(os.getpid(), number))
main()
"""


def job_of(project):
    return load_job(project.folder / "job.toml", kafka=False)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_run_changes_nothing_even_if_the_files_have_moved(project):
    first = project.backfill()
    before = snapshot(project.out)
    (project.folder / "features.jsonl").rename(project.folder / "moved.jsonl")
    assert project.backfill("moved.jsonl").nonce == first.nonce
    assert snapshot(project.out) == before
    assert project.labels() == BOTH
    assert not (project.folder / "state").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda project: project.write("actions.jsonl", [click("b")]), "other files of actions"),
        (lambda project: project.write("features.jsonl", [request("c")]), "other files of features"),
        (lambda project: project.job(join="negative_rate = 0.5"), "these files with other settings"),
        (lambda project: project.job(FIELDS.replace('price = "float", ', "")), "with other settings"),
    ],
)
def test_another_backfill_into_a_finished_output_is_refused_with_the_fix(project, change, message):
    project.backfill()
    before = snapshot(project.out)
    change(project)
    with pytest.raises(UsageError, match=rf"{message}(.|\n)*Set another `path`"):
        project.backfill()
    assert snapshot(project.out) == before


def kafka_log(project, partition):
    job = job_of(project)
    return CommitLog(job, Inputs(4, "topic-1", "topic-2"), open_destination(job), partition, "worker")


def test_a_kafka_jobs_output_is_left_alone(project):
    kafka_log(project, 3).claim(Position.start)
    before = snapshot(project.out)
    with pytest.raises(UsageError, match="which reads Kafka"):
        project.backfill()
    assert snapshot(project.out) == before


def test_a_kafka_job_is_refused_a_backfills_output(project):
    project.backfill()
    with pytest.raises(UsageError, match="output of a backfill"):
        kafka_log(project, 0).claim(Position.start)


def test_a_live_jobs_store_is_left_alone(project):
    with closing(LocalStore(job_of(project), project.folder / "state/worker-0")):
        project.write("state/spool/00000-000000000000-staged", "a live job's")
        project.backfill()
    assert project.labels() == BOTH
    assert sorted(path.name for path in (project.folder / "state").iterdir()) == ["spool", "worker-0"]
    assert len(list((project.folder / "state/spool").iterdir())) == 1


def test_a_second_backfill_on_the_same_machine_waits_its_turn(project):
    with scratch_folder(job_of(project)) as folder:
        with pytest.raises(Failure, match="Another backfill is writing"):
            project.backfill()
        assert folder.exists()


def test_of_two_backfills_on_two_machines_only_the_later_publishes(project, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        project.job(more='[store]\npath = "elsewhere"')
        project.backfill()
        return FileJoin.run(*arguments)

    monkeypatch.setattr(FileJoin, "run", overtaken)
    with pytest.raises(Failure, match="has taken over"):
        project.backfill()
    assert project.labels() == BOTH
    assert project.files("_staging/*") == []


@pytest.mark.parametrize(
    ("owner", "method", "number"),
    [
        ("pipeline.join.core:Join", "finish", signal.SIGKILL),
        ("pipeline.join.core:Join", "finish", signal.SIGTERM),
        ("pipeline.output.commit_log:CommitLog", "next_entry", signal.SIGKILL),
        ("pathlib:Path", "rename", signal.SIGKILL),
        ("pipeline.output.files:FileDestination", "_delete_before", signal.SIGKILL),
    ],
    ids=["joining", "asked to stop", "staged", "committed", "published"],
)
def test_a_killed_backfill_run_again_writes_each_example_once(project, owner, method, number):
    project.job(output='retention = "365d"')
    command = [sys.executable, "-c", SIGNAL_AT, owner, method, str(int(number)), *ARGUMENTS]
    status = subprocess.run(command, cwd=project.folder, capture_output=True).returncode
    is_killed = number == signal.SIGKILL
    assert (status, (project.folder / "state").exists()) == (-number if is_killed else 1, is_killed)
    assert project.labels() == (BOTH if method == "_delete_before" else [])
    project.backfill()
    assert project.labels() == BOTH
    assert len(project.files("**/_SUCCESS")) == 2
    assert project.files("_staging/*") == list(project.folder.glob("state/*")) == []


def test_a_store_limit_below_the_input_stops_with_the_setting(project):
    project.job(more='[store]\nmax_size = "1MiB"')
    project.write("features.jsonl", [request(f"r{number}", user="x" * 10_000) for number in range(300)])
    with pytest.raises(Failure, match="max_size"):
        project.backfill()
    assert not (project.folder / "state").exists()


def test_output_to_s3_is_marked_and_not_doubled(project, s3):
    from obstore.store import S3Store

    s3.create_bucket("backfill")
    settings = "\n".join(f'{name} = "{value}"' for name, value in s3.settings.items())
    project.job(output='path = "s3://backfill/out"', more=f"[output.s3]\n{settings}")
    assert project.backfill().nonce == project.backfill().nonce
    store = S3Store("backfill", **s3.settings)
    paths = [found["path"] for found in store.list("out/examples").collect()]
    assert [len(list(read_records(BytesIO(store.get(path).bytes())))) for path in sorted(paths)] == [
        1,
        0,
        1,
        0,
    ]
    assert sum(path.endswith("/_SUCCESS") for path in paths) == 2
    assert not (project.folder / "state").exists()


def test_a_terminal_shows_progress_and_a_pipe_only_the_summary(project):
    command = [Path(sys.executable).with_name("fifojoin"), *ARGUMENTS]
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(command, cwd=project.folder, stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        while more := terminal.read(4096):
            shown += more
    assert process.wait() == 0
    assert b"reading features" in shown and b"100%" in shown

    project.job(output='path = "other"')
    printed = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True).stderr
    assert printed.count("\n") == 1
    assert "Wrote 2 examples (1 positive) and 0 rejects" in printed
