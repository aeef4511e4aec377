"""Checks the join's counts and its files against what was simulated."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from jobs.demo.traffic import Traffic
from pipeline.job import Job
from pipeline.join.labels import is_sampled
from pipeline.records.messages import SequenceExample, contents
from pipeline.records.tfrecord import read_records


class Line(NamedTuple):
    what: str
    simulated: int
    found: int


def audit(job: Job, traffic: Traffic, counts: Mapping[str, int]) -> list[Line]:
    sent, rate = traffic.counts(), job.join.negative_rate
    due = Counter(
        (visit.key.encode(), int(visit.click_ms is not None))
        for visit in traffic.visits
        if visit.click_ms is not None or is_sampled(visit.key.encode(), b"", rate)
    )
    clicks, written = sum(label for _, label in due), _labels_in(Path(job.output.path or ""))
    return [
        Line("feature records read", sent["features"], counts["features.read"]),
        Line("  sent twice, used once", sent["features.repeat"], counts["features.duplicate"]),
        Line("  cut short, rejected", sent["features.cut"], counts["features.invalid"]),
        Line("actions read", sent["actions"], counts["actions.read"]),
        Line("  sent twice, used once", sent["actions.repeat"], counts["actions.repeat"]),
        Line("positive examples", clicks, counts["examples.positive"]),
        Line("negative examples", len(due) - clicks, counts["examples.negative"]),
        Line("negatives sampled out", len(traffic.visits) - len(due), counts["subjects.sampled_out"]),
        Line("examples in the files", len(due), written.total()),
        Line("  with the right key and label", len(due), (written & due).total()),
    ]


def _labels_in(output: Path) -> Counter[tuple[bytes, int]]:
    found = Counter[tuple[bytes, int]]()
    for path in output.glob("examples/**/*.tfrecord"):
        with path.open("rb") as file:
            for record in read_records(file):
                features = SequenceExample.FromString(record).context.feature
                found[contents(features["join_key"])[1][0], contents(features["click"])[1][0]] += 1
    return found
