"""Runs one seed, and raises AssertionError unless its output is right."""

import json
import logging
import tempfile
from collections import Counter
from pathlib import Path

from pipeline.output.bucket import Folder
from pipeline.output.files import FileDestination
from tests.output import read_examples, read_rejects
from tests.simulation.brute_force import expected_examples
from tests.simulation.scenario import PARTITIONS
from tests.simulation.world import World

_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
_REASONS = ("invalid", "too_large", "late", "no_features")


def simulate(seed):
    """Returns the outcome counts."""
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory(dir=_IN_MEMORY) as folder:
            world = World(seed, Path(folder))
            world.run()
            return _judge(world, Path(folder) / "out")
    except Exception as error:
        error.add_note(f"Replay it with: python -m tests.simulation {seed} 1")
        raise
    finally:
        logging.disable(logging.NOTSET)


def _judge(world, out):
    examples, rejects = read_examples(out), read_rejects(out)
    written = Counter(frozenset(example.items()) for example in examples)
    if world.scenario.keeps_grace:
        expected = expected_examples(world.scenario)
        assert written == expected, (
            f"missing {list(expected - written)[:2]}, extra {list(written - expected)[:2]}"
        )
        assert not [reject for reject in rejects if reject["reason"] == "late"]
    elif world.job.join.emit == "on_close":
        ids = ("serial", "join_item", "join_correction")
        assert max(Counter(tuple(map(e.get, ids)) for e in examples).values(), default=1) == 1, (
            "written twice"
        )

    destination = FileDestination(world.job.output, Folder(out))
    counts = sum(
        (Counter(destination.latest(number).position.counts) for number in range(PARTITIONS)), Counter()
    )
    for side in ("features", "actions"):
        logs = [log for (its_side, _), log in world.scenario.logs.items() if its_side == side]
        assert counts[f"{side}.read"] == sum(map(len, logs))
    outcomes = ("joined", "outside", "repeat", "ignored", *_REASONS)
    assert counts["actions.read"] == sum(counts[f"actions.{outcome}"] for outcome in outcomes)
    assert counts["windows.opened"] == counts["windows.closed"]
    assert len(examples) == sum(count for name, count in counts.items() if name.startswith("examples."))
    assert Counter(f"{r['source']['topic']}.{r['reason']}" for r in rejects) == +Counter(
        {
            f"{side}.{reason}": counts[f"{side}.{reason}"]
            for side in ("features", "actions")
            for reason in _REASONS
        }
    )
    assert len({json.dumps(reject["source"]) for reject in rejects}) == len(rejects), "rejected twice"

    for folder, files in world.marked.items():
        assert sorted(folder.iterdir()) == files, "a folder changed after its _SUCCESS"
    assert all((file.parent / "_SUCCESS").exists() for file in out.glob("examples/**/*.tfrecord"))
    return counts
