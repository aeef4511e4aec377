"""What a model reads and predicts, worked out from the parse spec and the first examples."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from pipeline.follow.output import ParseSpec
from pipeline.job import FieldType
from pipeline.records.messages import SequenceExample, contents
from pipeline.records.spec import KnownFeature

log = logging.getLogger(__name__)

MAX_WIDTH = 1024  # numbers read of one feature
WEIGHT, CORRECTION, ITEM = "sample_weight", "join_correction", "join_item"

# context: of the example. item: a feature list with one step an item. steps: any other, read as one list.
Where = Literal["context", "item", "steps"]
Kind = Literal["binary", "count", "number"]
_KINDS: dict[str | None, Kind] = {"any": "binary", "count": "count"}


class Input(Struct, frozen=True):
    name: str
    type: FieldType
    where: Where
    # One of each for every number that is read. Text and lists of integers are only ids, and have none.
    centers: list[float]
    spreads: list[float]


class Target(Struct, frozen=True):
    name: str
    kind: Kind
    mean: float  # where predictions start
    scale: float  # of a number


class Layout(Struct, frozen=True):
    listwise: bool
    inputs: list[Input]
    targets: list[Target]
    has_weights: bool
    has_corrections: bool


def fit_layout(spec: ParseSpec, serialized: Sequence[bytes]) -> Layout:
    sample = [SequenceExample.FromString(example) for example in serialized]
    known = {feature.name: feature for feature in spec.features}
    listwise = ITEM in known and known[ITEM].sequence
    # An action's fields are unknown when a model serves, and having one gives the label away.
    declared: list[tuple[str, FieldType, Where]] = [
        (feature.name, feature.type, "item" if feature.sequence else "context")
        for feature in spec.features
        if feature.name == ITEM
        or (feature.role == "field" and feature.source != "action" and not feature.scalar)
    ]
    others = [] if spec.complete else list(_undeclared(sample, known, listwise))
    inputs = [_fit_input(sample, *found) for found in declared + others]
    if not inputs:
        log.warning("The examples have no fields to learn from, so the model predicts only the mean.")
    targets = [_fit_target(sample, label, known) for label in spec.features if label.role == "label"]
    return Layout(listwise, inputs, targets, WEIGHT in known, CORRECTION in known)


def _rows(example: Any, name: str, where: Where) -> list[list[Any]]:
    """A feature's values, for the example or for each of its items."""
    if where == "context":
        features = example.context.feature
        return [contents(features[name])[1] if name in features else []]
    lists = example.feature_lists.feature_list
    steps = [contents(step)[1] for step in lists[name].feature] if name in lists else []
    return steps if where == "item" else [[value for step in steps for value in step]]


def _undeclared(
    sample: list[Any], known: dict[str, KnownFeature], listwise: bool
) -> Iterator[tuple[str, FieldType, Where]]:
    types: dict[tuple[str, bool], set[FieldType | None]] = {}
    out_of_step = set()
    for example in sample:
        lists = example.feature_lists.feature_list
        for name, feature in example.context.feature.items():
            types.setdefault((name, False), set()).add(contents(feature)[0])
        for name, steps in lists.items():
            types.setdefault((name, True), set()).update(contents(step)[0] for step in steps.feature)
            if not (listwise and ITEM in lists and len(steps.feature) == len(lists[ITEM].feature)):
                out_of_step.add(name)
    for (name, is_list), seen in sorted(types.items()):
        found = [field_type for field_type in seen if field_type]
        if name in known or (is_list and (name, False) in types) or not found:
            continue
        if len(found) > 1:
            log.warning("Leaving out the feature %r, whose type differs between examples.", name)
        else:
            yield name, found[0], "context" if not is_list else "steps" if name in out_of_step else "item"


def _fit_input(sample: list[Any], name: str, field_type: FieldType, where: Where) -> Input:
    rows = [row for example in sample for row in _rows(example, name, where)]
    longest = max(map(len, rows), default=0)
    if field_type == "string" or (field_type == "int" and longest > 1):
        return Input(name, field_type, where, [], [])
    table = np.full((len(rows), max(1, min(longest, MAX_WIDTH))), np.nan)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = [value if not isinstance(value, bytes) else np.nan for value in row[:MAX_WIDTH]]
    centers, spreads = [], []
    for column in table.T:
        values = column[np.isfinite(column)]
        center = float(np.median(values)) if len(values) else 0.0
        # Medians, as one outlier would flatten all other values of a mean and a deviation.
        distances = np.abs(values - center)
        centers.append(center)
        spreads.append(1.5 * float(np.median(distances[distances > 0])) if distances.any() else 1.0)
    return Input(name, field_type, where, centers, spreads)


def _fit_target(sample: list[Any], label: KnownFeature, known: dict[str, KnownFeature]) -> Target:
    where: Where = "item" if label.sequence else "context"
    subjects = total = squares = 0.0
    for example in sample:
        if CORRECTION in known and any(corrected := _rows(example, CORRECTION, "context")[0]):
            total += corrected[0] == label.name.encode()
            continue
        rows = _rows(example, label.name, where)
        weights = _rows(example, WEIGHT, where) if WEIGHT in known else [[]] * len(rows)
        for row, given in zip(rows, weights, strict=False):
            value, weight = row[0] if row else 0, given[0] if given else 1
            subjects, total, squares = subjects + weight, total + weight * value, squares + weight * value**2
    kind = _KINDS.get(label.aggregate, "number")
    if kind == "number":
        return Target(label.name, kind, total / (subjects or 1), (squares / (subjects or 1)) ** 0.5 or 1.0)
    mean = (total + 0.5) / (subjects + 1)
    return Target(label.name, kind, min(mean, 0.99) if kind == "binary" else mean, 1.0)
