import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pipeline.errors import Failure
from tests.jobs.backfill.project import FIELDS, HOUR, T, click, request

IN_A_WORKER = """
import multiprocessing, os, pathlib, time
def hook(example):
    if multiprocessing.parent_process():
        {}
    return example
"""


@pytest.fixture
def busy(project):
    """With duplicates, repeats, and records that are invalid, ignored or without features."""
    requests = [
        request(f"r{n % 190}", T + n % 190 * HOUR // 50, price="free" if n == 9 else n) for n in range(200)
    ]
    clicks = [click(f"r{n}", T + n * HOUR // 50, n=n) for n in range(0, 220, 3)]
    project.write("features.jsonl", [*requests, {}, {"id": "no time"}])
    project.write("actions.jsonl", [*clicks, *clicks[:5], click("r1", event="view"), {"event": "click"}])
    return project


def test_several_workers_write_what_one_does(busy, caplog):
    results = []
    for workers in (1, 3):
        caplog.clear()
        busy.job(FIELDS, 'id = "n"', "negative_rate = 0.5", f'path = "out-{workers}"')
        busy.out = busy.folder / f"out-{workers}"
        entry = busy.backfill(workers=workers)
        examples, rejects = (
            sorted(map(repr, map(sorted, map(dict.items, found))))
            for found in (busy.examples(), busy.rejects())
        )
        warnings = sorted(record.message for record in caplog.records if record.levelname == "WARNING")
        results.append((examples, rejects, warnings, +entry.position.counts, len(busy.files("**/_SUCCESS"))))
    assert results[0] == results[1]
    assert len(results[0][0]) > 100
    assert len(busy.files()) == 3 * len(busy.files("**/_SUCCESS"))
    assert busy.backfill(workers=1).nonce == entry.nonce


def test_a_worker_that_dies_stops_the_backfill_with_nothing_published(busy):
    busy.write("dying.py", IN_A_WORKER.format("os._exit(9)"))
    busy.job(output='transform = "dying:hook"')
    with pytest.raises(Failure, match="A worker has died"):
        busy.backfill(workers=2)
    assert busy.files() == busy.files("_staging/*") == []


def test_workers_end_when_the_backfill_is_killed(busy):
    busy.write("slow.py", IN_A_WORKER.format("pathlib.Path('working').touch(); time.sleep(600)"))
    busy.job(output='transform = "slow:hook"')
    flags = ["--features", "features.jsonl", "--actions", "actions.jsonl", "--workers", "2"]
    command = [Path(sys.executable).with_name("fifojoin"), "backfill", "job.toml", *flags]
    with subprocess.Popen(command, cwd=busy.folder, stdout=subprocess.PIPE) as process:
        while not (busy.folder / "working").exists():
            assert process.poll() is None
            time.sleep(0.05)
        assert psutil.Process(process.pid).children()
        process.kill()
        # The workers hold this pipe too, so it ends only when they have.
        assert process.communicate(timeout=60) == (b"", None)
