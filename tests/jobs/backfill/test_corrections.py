import random
from itertools import groupby

import pytest

from tests.jobs.backfill.project import HOUR, T, click, request


def write_late_clicks(project, count):
    """Returns the time of each key's click. Two in three requests get one, after their window."""
    dice = random.Random(0)
    times = {f"r{number}": T + number * 4 * HOUR // count for number in range(count)}
    clicked = {key: times[key] + dice.randrange(HOUR // 4, 2 * HOUR) for key in list(times)[: count * 2 // 3]}
    project.write("features.jsonl", [request(key, times[key]) for key in dice.sample(list(times), count)])
    project.write("actions.jsonl", [click(key, time_ms) for key, time_ms in clicked.items()])
    return clicked


@pytest.mark.parametrize(("partition_by", "count"), [("hour", 30), ("hour", 3000), ("day", 600)])
def test_corrections_come_among_the_examples_of_their_actions_time(project, partition_by, count):
    clicked = write_late_clicks(project, count)
    project.job(join='correct_until = "3h"', output=f'partition_by = "{partition_by}"')
    project.backfill()
    examples = project.examples()
    corrected = [e["join_key"][0].decode() for e in examples if e["join_correction"] == [b"click"]]
    assert (len(examples), sorted(corrected)) == (count + len(clicked), sorted(clicked))
    times = [clicked[e["join_key"][0].decode()] if e["click"][0] else e["join_time_ms"][0] for e in examples]
    assert times == sorted(times)


def test_without_folders_a_correction_follows_its_own_example(project):
    clicked = write_late_clicks(project, 30)
    project.job(join='correct_until = "3h"', output='partition_by = "none"')
    project.backfill()
    runs = groupby(project.examples(), key=lambda example: example["join_key"][0].decode())
    assert [(key, [example["click"][0] for example in run]) for key, run in runs] == [
        (key, [0, 1] if key in clicked else [0]) for key in (f"r{number}" for number in range(30))
    ]
