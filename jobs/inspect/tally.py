"""Folds examples into counts, label rates and what each feature holds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from google.protobuf.message import DecodeError
from xxhash import xxh3_64_intdigest

from pipeline.job import FieldType
from pipeline.records.messages import SequenceExample, contents

MOST_DISTINCT = 1000
_MOST_FEATURES = 10_000
_MOST_VALUES = 256  # of one feature in one example, for its distinct values

Values = Mapping[str, list[Any]]
Kind = Literal["positive", "negative", "correction"]


@dataclass
class FeatureTally:
    types: set[FieldType] = field(default_factory=set)
    is_sequence: bool = False
    examples: int = 0
    shortest: float = math.inf
    longest: int = 0
    least: float = math.inf
    most: float = -math.inf
    distinct: set[bytes] = field(default_factory=set)

    def add(self, field_type: FieldType | None, values: list[Any]) -> None:
        self.examples += 1
        if (size := len(values)) < self.shortest:
            self.shortest = size
        if size > self.longest:
            self.longest = size
        if field_type:
            self.types.add(field_type)
        if field_type == "string":
            if len(self.distinct) <= MOST_DISTINCT:
                self.distinct.update(map(_short, values[:_MOST_VALUES]))
        elif values:
            self.least, self.most = min(self.least, min(values)), max(self.most, max(values))


@dataclass
class LabelTally:
    positives: int = 0
    total: float = 0.0
    weighted_total: float = 0.0
    corrections: int = 0


class Tally:
    """A subject is an example or, in a listwise one, an item. Corrections are not subjects."""

    def __init__(self, labels: Sequence[str], kept: int) -> None:
        self.examples = self.corrections = self.subjects = self.malformed = self.size_bytes = 0
        self.weight = 0.0
        self.is_listwise = False
        self.labels = {name: LabelTally() for name in labels}
        self.features: dict[str, FeatureTally] = defaultdict(FeatureTally)
        self._kept = kept
        self._shown: dict[Kind, list[Values]] = {kind: [] for kind in get_args(Kind)}

    @property
    def shown(self) -> list[tuple[Kind, Values]]:
        """Each kind in turn, as the first few of a file are nearly always negatives."""
        turns = [(at, kind, one) for kind, some in self._shown.items() for at, one in enumerate(some)]
        return [(kind, values) for _, kind, values in sorted(turns, key=lambda turn: turn[0])[: self._kept]]

    def add(self, record: bytes) -> None:
        try:
            example = SequenceExample.FromString(record)
        except DecodeError:
            self.malformed += 1
            return
        self.examples += 1
        self.size_bytes += len(record)
        values, features = {}, example.context.feature
        for name in features:
            field_type, values[name] = contents(features[name])
            self._add_feature(name, field_type, values[name], False)
        for name, steps in example.feature_lists.feature_list.items():
            parts = [contents(step) for step in steps.feature]
            values[name] = [value for _, step in parts for value in step]
            self._add_feature(name, next((kind for kind, _ in parts if kind), None), values[name], True)
            self.is_listwise |= name == "sample_weight"
        if len(shown := self._shown[self._add_labels(values)]) < self._kept:
            shown.append(values)

    def _add_feature(
        self, name: str, field_type: FieldType | None, values: list[Any], is_sequence: bool
    ) -> None:
        if name in self.features or len(self.features) < _MOST_FEATURES:
            feature = self.features[name]
            feature.add(field_type, values)
            feature.is_sequence = is_sequence

    def _add_labels(self, values: Values) -> Kind:
        if corrected := next(iter(values.get("join_correction", ())), b""):
            self.corrections += 1
            if isinstance(corrected, bytes) and (
                label := self.labels.get(corrected.decode(errors="replace"))
            ):
                label.corrections += 1
            return "correction"
        weights = _numbers(values, "sample_weight") or [1.0]
        # A step of weight 0 only keeps a passed-through record's own lists in line.
        self.subjects += len(weights) - weights.count(0)
        self.weight += sum(weights)
        is_positive = False
        for name, label in self.labels.items():
            for value, weight in zip(_numbers(values, name), weights, strict=False):
                if value:
                    is_positive = True
                    label.positives += 1
                    label.total += value
                    label.weighted_total += value * weight
        return "positive" if is_positive else "negative"


def _short(value: bytes) -> bytes:
    """Stands for a long value, which must not be kept."""
    return value if len(value) <= 256 else b"<%d bytes, %x>" % (len(value), xxh3_64_intdigest(value))


def _numbers(values: Values, name: str) -> list[float]:
    found = values.get(name, [])
    return [] if found and type(found[0]) is bytes else found
