"""The reference model: hashed embeddings and numbers, into a small network with one output for each label."""

import math
from typing import Any

import keras
import tensorflow as tf

from jobs.train.encoding import BUCKETS, Outcomes, Rows, id_inputs, number_count
from jobs.train.layout import Layout, Target

_EMBEDDING = 8
_MAX_LOG_COUNT = 15.0
_MAX_SCALES = 1e4  # A label this far beyond the usual ones counts as no more.


def build_network(layout: Layout, seed: int = 0) -> Any:
    """From the three parts of `Rows` to [rows, labels] raw outputs."""
    layers, seeds = keras.layers, keras.random.SeedGenerator(seed)
    numbers = keras.Input([number_count(layout)])
    buckets, slots = (keras.Input(batch_shape=[None], dtype="int64") for _ in range(2))
    embedded = layers.Embedding(BUCKETS, _EMBEDDING, keras.initializers.RandomNormal(0, 0.02, seeds))(buckets)
    inputs = layers.Concatenate()(
        [numbers, _Pool(max(1, len(id_inputs(layout))))([numbers, embedded, slots])]
    )
    hidden = inputs
    for width in (64, 32):
        hidden = layers.Dense(width, "relu", kernel_initializer=keras.initializers.GlorotUniform(seeds))(
            hidden
        )
    start = keras.initializers.Constant([_raw_mean(target) for target in layout.targets])
    head = layers.Dense(len(layout.targets), kernel_initializer="zeros", bias_initializer=start)
    return keras.Model([numbers, buckets, slots], head(layers.Concatenate()([inputs, hidden])))


class _Pool(keras.layers.Layer):  # type: ignore[misc]  # Keras has no types.
    """Each feature's mean embedding, and the sum of their products in pairs."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self._features = features

    def call(self, inputs: list[Any]) -> Any:
        numbers, embedded, slots = inputs
        means = tf.math.unsorted_segment_mean(
            embedded, slots, tf.shape(numbers, tf.int64)[0] * self._features
        )
        each = tf.reshape(means, [-1, self._features, _EMBEDDING])
        pairs = (tf.square(tf.reduce_sum(each, 1)) - tf.reduce_sum(tf.square(each), 1)) / 2
        return tf.concat([tf.reshape(each, [-1, self._features * _EMBEDDING]), pairs], 1)

    def compute_output_shape(self, _: object) -> tuple[None, int]:
        return None, (self._features + 1) * _EMBEDDING


def predict(layout: Layout, network: Any, rows: Rows) -> Any:
    """[rows, labels]: each label's expected value."""
    raw = tf.unstack(network(list(rows)), len(layout.targets), 1)
    return tf.stack([_mean(target, own) for target, own in zip(layout.targets, raw, strict=True)], 1)


def loss(layout: Layout, raw: Any, outcomes: Outcomes) -> Any:
    """The sum of the log loss, the Poisson loss or the squared error of each label.

    Each is `subjects * f(raw) - totals * raw`. So a correction, with a total of 1 and no subject, adds just
    what turns the loss of the negative that was learned earlier into that of a positive.
    """
    total = 0.0
    for index, target in enumerate(layout.targets):
        own, subjects, totals = raw[:, index], outcomes.subjects[:, index], outcomes.totals[:, index]
        if target.kind == "binary":
            per_subject = tf.nn.softplus(own)
        elif target.kind == "count":
            per_subject = _mean(target, own) * (1 + tf.nn.relu(own - _MAX_LOG_COUNT))
        else:
            per_subject = tf.square(own) / 2
        limit = _MAX_SCALES * tf.maximum(subjects, 1.0)
        total += tf.reduce_sum(
            subjects * per_subject - tf.clip_by_value(totals / target.scale, -limit, limit) * own
        )
    return total


def _mean(target: Target, raw: Any) -> Any:
    if target.kind == "binary":
        return tf.sigmoid(raw)
    return tf.exp(tf.minimum(raw, _MAX_LOG_COUNT)) if target.kind == "count" else raw * target.scale


def _raw_mean(target: Target) -> float:
    if target.kind == "binary":
        return math.log(target.mean / (1 - target.mean))
    return math.log(target.mean) if target.kind == "count" else target.mean / target.scale
