import re
import shlex
import shutil
from pathlib import Path

import pytest

from pipeline.job import load_job
from tests.jobs.logs import fifojoin

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = {
    "clicks": ["400 examples", "click 92 23% 23%"],
    "feed": ["280 examples", "play 87 31.1%", "engaged 27 9.64%", "position int 100%"],
    "purchases": ["47 corrections", "purchase 46 14.5% 7.8% 47 15.8%"],  # 93 of 600 bought: 15.5%
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.iterdir() if path.is_dir()))
def test_example_runs_as_its_readme_says(name, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=shutil.ignore_patterns("out", "state", "model"))
    monkeypatch.chdir(tmp_path / name)
    lines = re.findall("^fifojoin (.*)", Path("README.md").read_text(), re.MULTILINE)
    # Training takes longer than all the rest, and has tests of its own.
    runs = {words[0]: fifojoin(*words) for words in map(shlex.split, lines) if words[0] != "train"}

    assert {command: run.status for command, run in runs.items()} == {"check": 0, "backfill": 0, "inspect": 0}
    assert runs["check"].text.endswith("The job can run.")
    for expected in [*EXPECTED[name], "No record was rejected."]:
        assert expected in runs["inspect"].text
    assert load_job("job.toml").features.topic == f"{name}-features"
