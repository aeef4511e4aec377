import re
import subprocess
from collections import Counter

import pytest

from jobs.backfill.program import run_backfill
from jobs.demo.audit import audit
from jobs.demo.folder import demo_folder
from jobs.demo.logs import write_files
from jobs.demo.traffic import Scenario, Traffic
from pipeline.errors import Failure, UsageError
from pipeline.job import load_job
from tests.jobs.train.program import without_tensorflow
from tests.output import read_examples, read_rejects
from tests.service import FIFOJOIN


def test_demo_joins_without_tensorflow_and_trains_with_it_in_the_same_folder(tmp_path):
    folder = tmp_path / "a demo"
    first = without_tensorflow("demo", folder, "--requests", "1000")
    assert (first.returncode, first.stderr) == (0, "")
    assert "All counts agree" in first.stdout
    assert 'pip install "fifojoin[train]"' in first.stdout
    assert f"fifojoin train '{folder}/job.toml' --stop-at-end" in first.stdout
    (folder / "notes.txt").write_text("mine")

    # Several times what the embedded broker keeps.
    second = subprocess.run([FIFOJOIN, "demo", folder, "--requests", "8000"], capture_output=True, text=True)
    assert (second.returncode, second.stderr) == (0, "")
    model, rule = (
        float(re.search(rf"  {name} +(\S+)", second.stdout)[1]) for name in ("the model", "the hidden rule")
    )
    assert 0.7 < model < rule
    clicks = sum(visit.click_ms is not None for visit in Traffic(Scenario(8000)).visits)
    assert sum(example["click"] for example in read_examples(folder / "out")) == clicks
    assert {reject["reason"] for reject in read_rejects(folder / "out")} == {"invalid"}
    assert {path.name for path in folder.glob("[!.]*")} == {"job.toml", "model", "notes.txt", "out"}


def test_folder_that_the_demo_did_not_make_is_left_as_it_is(tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(UsageError, match="did not make"), demo_folder(tmp_path):
        pass
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_second_demo_does_not_disturb_one_that_is_running(tmp_path):
    with demo_folder(tmp_path):
        (tmp_path / "state").mkdir()
        with pytest.raises(Failure, match="Another demo"), demo_folder(tmp_path):
            pass
        assert (tmp_path / "state").exists()


def test_audit_passes_a_backfill_of_the_traffic_and_notices_a_lost_file_or_count(tmp_path):
    traffic = Traffic(Scenario(1000, is_large=False))
    logs = write_files(traffic, tmp_path / "logs")
    with demo_folder(tmp_path / "demo") as path:
        counts = run_backfill(path, [str(logs["features"])], [str(logs["actions"])]).position.counts

    def differing(counts):
        return [
            line.what.strip()
            for line in audit(load_job(path), traffic, counts)
            if line.simulated != line.found
        ]

    assert differing(counts) == []
    assert differing(counts - Counter(["examples.positive"])) == ["positive examples"]
    next(path.parent.glob("out/examples/**/*.tfrecord")).unlink()
    assert differing(counts) == ["examples in the files", "with the right key and label"]
