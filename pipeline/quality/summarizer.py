"""Adds up the examples of one partition between two commits.

It reads them as they are written, so after the hook and whatever the format of the logs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.model import Pieces
from pipeline.output.entry import Entry
from pipeline.quality import summary
from pipeline.quality.summary import MINUTE_MS, Row, Slice, SliceLimit, Summary, encode_summary
from pipeline.records.messages import SequenceExample, contents

MAX_FEATURES = 400
_TAG_CHARACTERS = 200
_FULL_SUMS = 250_000
_MESSAGE_SUMS = 10_000  # keeps a message well below Kafka's default limit
_ENDS_OF_ACTIONS = ("actions.joined", "actions.outside", "actions.late", "actions.no_features")

_Sums = defaultdict[str, float]


class Summarizer:
    def __init__(self, job: Job, position: Position) -> None:
        assert job.monitor, "only a job with [monitor] is summarized"
        self._monitor, self._listwise = job.monitor, job.output.listwise
        self._labels = {label.name: summary.LABEL + label.name for label in job.labels}
        self._not_features = {*job.join_features, *self._labels, *job.monitor.tags}
        self._names: dict[str, tuple[str, str]] = {}  # of each feature's two sums
        self._limit = SliceLimit(len(job.monitor.tags), job.monitor.max_values, job.monitor.max_slices)
        self._rows: dict[tuple[str, int, Slice], _Sums] = defaultdict(lambda: defaultdict(float))
        self._sum_count = 0
        self._actions = _count_actions(position)

    @property
    def is_full(self) -> bool:
        """Whether it should be committed now, as an entry has to hold it."""
        return self._sum_count >= _FULL_SUMS

    def add_examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        for pieces in examples:
            example = SequenceExample.FromString(b"".join(pieces))
            features = example.context.feature
            if "join_correction" in features and any(features["join_correction"].bytes_list.value):
                continue  # Its subject is counted already, and old minutes would look better than new ones.
            tags = tuple(_tag_value(features[tag]) if tag in features else None for tag in self._monitor.tags)
            sums = self._rows[summary.EXAMPLES, time_ms - time_ms % MINUTE_MS, self._limit.admit(tags)]
            known = len(sums)
            self._add(sums, features, example.feature_lists.feature_list)
            self._sum_count += len(sums) - known

    def add_actions(self, position: Position) -> None:
        """Counts those that have met their end since the last call, at the time that the log has reached."""
        ended, joined = counts = _count_actions(position)
        time_ms = position.actions.clock.now_ms
        time_ms = position.actions.newest_ms if time_ms == NEVER else time_ms
        if counts != self._actions and time_ms != NEVER:
            sums = self._rows[summary.ACTIONS, time_ms - time_ms % MINUTE_MS, ()]
            sums[summary.ACTIONS] += ended - self._actions[0]
            sums[summary.JOINED] += joined - self._actions[1]
            self._actions = counts

    def seal(self, entry: Entry) -> tuple[bytes, ...]:
        parts: list[list[Row]] = []
        size = _MESSAGE_SUMS
        for (metric, minute_ms, tags), sums in self._rows.items():
            if size >= _MESSAGE_SUMS:
                parts.append([])
                size = 0
            parts[-1].append(Row(metric, minute_ms, tags, sums))
            size += len(sums)
        log = f"{entry.partition}-{entry.origin}"
        return tuple(
            encode_summary(
                Summary(job=entry.job, log=log, place=(entry.number, at), tags=self._monitor.tags, rows=rows)
            )
            for at, rows in enumerate(parts)
        )

    def _add(self, sums: _Sums, features: Any, lists: Any) -> None:
        def of_each_subject(name: str) -> list[float]:
            steps = lists[name].feature if self._listwise else [features[name]]
            return [sum(contents(step)[1]) for step in steps]

        weights = of_each_subject("sample_weight")
        weight, positives = sum(weights), {}
        sums[summary.EXAMPLES] += 1
        sums[summary.WEIGHT] += weight
        for name, column in self._labels.items():
            for subject, (own, value) in enumerate(zip(weights, of_each_subject(name), strict=False)):
                sums[column] += own * value
                if value:
                    positives[subject] = own
        sums[summary.POSITIVES] += sum(positives.values())
        for name in self._watched(features):
            self._add_feature(sums, name, weight, [features[name]])
        for name in self._watched(lists):
            steps = lists[name].feature
            if self._listwise and len(steps) == len(weights):
                for own, step in zip(weights, steps, strict=True):
                    self._add_feature(sums, name, own, [step])
            else:
                self._add_feature(sums, name, weight, steps)

    def _watched(self, named: Any) -> list[str]:
        if self._monitor.features is not None:
            return [name for name in self._monitor.features if name in named]
        return [name for name in named if name not in self._not_features]

    def _add_feature(self, sums: _Sums, name: str, weight: float, steps: Iterable[Any]) -> None:
        """An example's value is the mean of its values. With none, or with a NaN, it lacks the feature."""
        if name not in self._names:
            if len(self._names) >= MAX_FEATURES:
                return
            self._names[name] = (summary.PRESENT + name, summary.SUM + name)
        present, summed = self._names[name]
        count, total = 0, None
        for step in steps:
            if kind := step.WhichOneof("kind"):
                values = getattr(step, kind).value
                count += len(values)
                if kind != "bytes_list":
                    total = (total or 0) + sum(values[:])
        if count and math.isfinite(total or 0):
            sums[present] += weight
            if total is not None:
                sums[summed] += weight * total / count


def _count_actions(position: Position) -> tuple[int, int]:
    return sum(position.counts[name] for name in _ENDS_OF_ACTIONS), position.counts["actions.joined"]


def _tag_value(feature: Any) -> str | None:
    if not (values := contents(feature)[1]):
        return None
    texts = (v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v) for v in values)
    return ",".join(texts)[:_TAG_CHARACTERS]
