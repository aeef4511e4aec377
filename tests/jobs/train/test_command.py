import re
import signal
import subprocess

from jobs.train.folder import ModelFolder
from tests.jobs.train.backfilled import action, backfilled, request
from tests.jobs.train.program import without_tensorflow
from tests.output import toml
from tests.service import FIFOJOIN, eventually


def job_with_no_output(folder):
    path = folder / "job.toml"
    path.write_text(toml({"name": "test", "join": {"window": "1m"}, "labels": {"click": {}}}))
    return path


def test_missing_tensorflow_names_the_extra(tmp_path):
    done = without_tensorflow("train", job_with_no_output(tmp_path))
    assert done.returncode == 1
    assert re.fullmatch(r'Training needs the train extra.\n.* pip install "fifojoin\[train\]"\n', done.stderr)


def test_stopping_at_the_end_of_no_output_says_how_to_write_some(tmp_path):
    command = [FIFOJOIN, "train", job_with_no_output(tmp_path), "--stop-at-end"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"job\.toml: there is no output in .*\n.*`fifojoin backfill`\.\n", done.stderr)


def test_trainer_waits_for_output_follows_it_quietly_and_saves_on_sigterm(tmp_path):
    log = tmp_path / "log"
    command = [FIFOJOIN, "train", job_with_no_output(tmp_path), "--export-every", "1s"]
    with log.open("w") as file:
        trainer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True)
    try:
        eventually(lambda: "Waiting for the job" in log.read_text())
        backfilled(
            tmp_path, [request(index) for index in range(400)], [action(index) for index in range(0, 400, 4)]
        )
        eventually(lambda: "Exported" in log.read_text() or trainer.poll() is not None, 120)
        trainer.send_signal(signal.SIGTERM)
        report, _ = trainer.communicate(timeout=60)
    finally:
        trainer.kill()
    assert trainer.returncode == 0, log.read_text()
    assert re.match(r"click: AUC 0\.\d+, log loss 0\.\d+, calibration .* observed 0\.25\)\nExported ", report)
    assert ModelFolder(tmp_path / "model").load().examples == 400
    assert all(re.match(r"[\d-]+ [\d:]+ (INFO|WARNING) ", line) for line in log.read_text().splitlines())
