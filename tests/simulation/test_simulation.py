from collections import Counter

import pytest

from pipeline.join.core import Join
from pipeline.join.position import Progress
from pipeline.output.entry import encode_entry
from pipeline.output.files import FileDestination, _entry_name
from tests.simulation.verdict import simulate


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_faults_change_nothing_in_the_output(first):
    counts = sum((simulate(seed) for seed in range(first, first + 100)), Counter())
    reached = (
        "examples.correction",
        "features.duplicate",
        "actions.late",
        "actions.no_features",
        "actions.repeat",
    )
    assert all(counts[name] for name in reached), "the scenarios no longer reach every outcome"


def _append_without_fencing(self, entry, staging):
    self.bucket.put(_entry_name(entry.partition, entry.number), encode_entry(entry))


BREAKAGES = {
    "no fencing": (FileDestination, "append", _append_without_fencing),
    "no replay": (Join, "replay", lambda self, side, records: None),
    "replay forgets verdicts": (
        Progress,
        "counts",
        lambda self, offset: self.replay_offset <= offset < self.offset,
    ),
    "facts ahead of the commit count": (Progress, "counts", lambda self, offset: offset not in self.skipped),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_simulation_catches_a_broken_protocol(breakage, monkeypatch):
    monkeypatch.setattr(*BREAKAGES[breakage])
    with pytest.raises(AssertionError):
        for seed in range(300):
            simulate(seed)
