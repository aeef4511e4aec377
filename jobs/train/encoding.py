"""Turns a batch of serialized examples into what the network takes: one row for each subject."""

from typing import Any, NamedTuple

import tensorflow as tf

from jobs.train.layout import CORRECTION, ITEM, WEIGHT, Input, Layout, Where
from jobs.train.source import DTYPES, parse
from pipeline.job import FieldType

BUCKETS = 2**16  # shared by the ids of all features


class Rows(NamedTuple):
    numbers: Any  # [rows, numbers]
    buckets: Any  # the hashed ids of all rows and features, flat
    slots: Any  # for each of those: its row * the number of features with ids + its feature


class Outcomes(NamedTuple):
    """Both are [rows, labels]. A correction adds to a label and stands for no subject: its own is counted."""

    subjects: Any  # how many the row stands for
    totals: Any  # the sum of their labels


def id_inputs(layout: Layout) -> list[Input]:
    return [feature for feature in layout.inputs if feature.type != "float"]


def number_count(layout: Layout) -> int:
    return 1 + sum(len(feature.centers) + 1 for feature in layout.inputs)


class Batch:
    def __init__(self, layout: Layout, serialized: Any, with_outcomes: bool) -> None:
        self._layout = layout
        self._subject: Where = "item" if layout.listwise else "context"
        wanted: list[tuple[str, FieldType, Where]] = [(f.name, f.type, f.where) for f in layout.inputs]
        wanted.append(("join_time_ms", "int", "context"))  # TensorFlow refuses to parse nothing.
        if with_outcomes:
            wanted += [
                (t.name, "float" if t.kind == "number" else "int", self._subject) for t in layout.targets
            ]
            wanted += [(WEIGHT, "float", self._subject), (CORRECTION, "string", "context")]
        context: dict[str, Any] = {}
        lists: dict[str, Any] = {}
        for name, field_type, where in wanted:
            ragged = tf.io.RaggedFeature(DTYPES[field_type], row_splits_dtype=tf.int64)
            (context if where == "context" else lists)[name] = ragged
        self._parsed = parse(serialized, context, lists)
        self.items = self._parsed[ITEM] if layout.listwise else None
        self._count = tf.size(serialized, tf.int64) if self.items is None else self.items.row_splits[-1]

    def rows(self) -> Rows:
        numbers = [tf.ones([self._count, 1])]
        buckets, slots = [tf.zeros([0], tf.int64)], [tf.zeros([0], tf.int64)]
        with_ids = id_inputs(self._layout)
        for feature in self._layout.inputs:
            values = self._column(feature.name, feature.where)
            numbers.append(tf.math.log1p(tf.cast(values.row_lengths(), tf.float32))[:, None] / 4)
            if feature.centers:
                numbers.append(_standardized(values, feature))
            if feature.type != "float":
                index = with_ids.index(feature)
                buckets.append(_hashed(values.values, index))
                slots.append(values.value_rowids() * len(with_ids) + index)
        joined = tf.ensure_shape(tf.concat(numbers, 1), [None, number_count(self._layout)])
        return Rows(joined, tf.concat(buckets, 0), tf.concat(slots, 0))

    def outcomes(self) -> Outcomes:
        layout = self._layout
        labels = [
            tf.cast(self._single(target.name, self._subject, 0), tf.float32) for target in layout.targets
        ]
        weights = self._single(WEIGHT, self._subject, 1) if layout.has_weights else tf.ones([self._count])
        subjects = tf.tile(weights[:, None], [1, len(labels)])
        totals = subjects * tf.stack(labels, 1)
        if not layout.has_corrections:
            return Outcomes(subjects, totals)
        named = self._single(CORRECTION, "context", "")[:, None]
        is_own = named == tf.constant([target.name for target in layout.targets])
        return Outcomes(tf.where(named == "", subjects, 0.0), tf.where((named == "") | is_own, totals, 0.0))

    def _single(self, name: str, where: Where, default: object) -> Any:
        return self._column(name, where).to_tensor(default, shape=[None, 1])[:, 0]

    def _column(self, name: str, where: Where) -> Any:
        """Ragged: each row's values."""
        values = self._parsed[name]
        if where == "steps":
            values = values.merge_dims(1, 2)
        if self.items is None:
            return values
        examples = self.items.value_rowids()
        if where != "item":
            return tf.gather(values, examples)
        # A list that is missing or too short gives its items no values.
        step = tf.range(self._count) - tf.gather(self.items.row_starts(), examples)
        is_there = step < tf.gather(values.row_lengths(), examples)
        steps = values.values
        padded = tf.RaggedTensor.from_row_splits(
            steps.values, tf.concat([steps.row_splits, steps.row_splits[-1:]], 0), validate=False
        )
        return tf.gather(
            padded, tf.where(is_there, tf.gather(values.row_starts(), examples) + step, steps.nrows())
        )


def _standardized(values: Any, feature: Input) -> Any:
    """About 0 and within a few units, whatever the outliers. What is missing is 0."""
    width = len(feature.centers)
    table = tf.cast(values, tf.float32).to_tensor(float("nan"), shape=[None, width])
    scores = (table - tf.constant(feature.centers, tf.float32)) / tf.constant(feature.spreads, tf.float32)
    squashed = tf.math.asinh(tf.clip_by_value(tf.where(tf.math.is_nan(scores), 0.0, scores), -1e3, 1e3))
    return squashed / width**0.5  # A long vector must not drown the other features.


def _hashed(ids: Any, feature_index: int) -> Any:
    if ids.dtype == tf.string:
        ids = tf.strings.to_hash_bucket_fast(ids, 2**62)
    # A prime first, so that ids that differ only in their high bits spread too.
    return ((ids % 2_147_483_647) * 1_103_515_245 // 4096 + 7919 * feature_index) % BUCKETS
