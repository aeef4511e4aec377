"""A model that scores each batch and then learns from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from jobs.train.encoding import Batch, Outcomes, Rows
from jobs.train.layout import Layout
from jobs.train.network import build_network, loss, predict
from jobs.train.scores import Scored

_SERIALIZED = tf.TensorSpec([None], tf.string, "examples")
# The average reaches back about an eighth of the steps so far, up to a limit.
_AVERAGED_PART, _AVERAGED_STEPS = 8, 300
_RATE_HALVED_STEPS = 1000
_LEAST_RATE_SHARE = 0.2  # A stream drifts, so learning never stops.


class Learner:
    """It scores and serves with a running average of its weights, which is steadier than the last ones."""

    def __init__(self, layout: Layout, batch_size: int, learning_rate: float) -> None:
        self.layout, self._batch_size = layout, batch_size
        self._network, self._average = build_network(layout), build_network(layout)
        self._optimizer = keras.optimizers.Adam(learning_rate)
        self._optimizer.build(self._network.trainable_variables)
        self._rate = learning_rate
        self._step = tf.function(self._score_and_learn, input_signature=[_SERIALIZED], autograph=False)
        self.serve = tf.function(self._serve, input_signature=[_SERIALIZED], autograph=False)
        self._parse = tf.function(self._parsed, input_signature=[_SERIALIZED], autograph=False)

    def learn(self, examples: Sequence[bytes]) -> Scored:
        """Raises tf.errors.InvalidArgumentError, having learned nothing, if an example cannot be parsed."""
        return Scored(
            *(part.numpy().astype(np.float64) for part in self._step(tf.constant(examples, tf.string)))
        )

    def problem_with(self, example: bytes) -> str | None:
        try:
            self._parse([example])
        except tf.errors.InvalidArgumentError as error:
            return str(error.message).partition("\n\t [[")[0].rpartition("\n")[2]
        return None

    def state(self) -> list[Any]:
        return [variable.numpy() for variable in self._variables()]

    def restore(self, state: Sequence[Any]) -> None:
        for variable, value in zip(self._variables(), state, strict=True):
            variable.assign(value)

    def export(self, path: Path) -> None:
        served = tf.Module()
        served.weights = [variable.value for variable in self._average.variables]
        served.serve = self.serve
        tf.saved_model.save(served, str(path), signatures=served.serve)

    def _variables(self) -> list[Any]:
        return [
            *self._network.trainable_variables,
            *self._average.trainable_variables,
            *self._optimizer.variables,
        ]

    def _parsed(self, serialized: Any) -> tuple[Rows, Outcomes]:
        batch = Batch(self.layout, serialized, with_outcomes=True)
        return batch.rows(), batch.outcomes()

    def _score_and_learn(self, serialized: Any) -> tuple[Any, Any, Any]:
        rows, outcomes = self._parsed(serialized)
        predictions = predict(self.layout, self._average, rows)
        weights = self._network.trainable_variables
        with tf.control_dependencies([predictions]):
            with tf.GradientTape() as tape:
                # Not by the batch's own weight, which would favour the batches with few sampled negatives.
                mean_loss = loss(self.layout, self._network(list(rows)), outcomes) / self._batch_size
            steps = tf.cast(self._optimizer.iterations, tf.float32)
            share = tf.maximum(_LEAST_RATE_SHARE, 1 / (1 + steps / _RATE_HALVED_STEPS))
            self._optimizer.learning_rate = self._rate * share
            self._optimizer.apply(
                [tf.convert_to_tensor(g) for g in tape.gradient(mean_loss, weights)], weights
            )
            pull = tf.maximum(1 / _AVERAGED_STEPS, _AVERAGED_PART / (steps + _AVERAGED_PART))
            for average, weight in zip(self._average.trainable_variables, weights, strict=True):
                average.assign_add(pull * (weight - average))
        return predictions, outcomes.subjects, outcomes.totals

    def _serve(self, examples: Any) -> dict[str, Any]:
        batch = Batch(self.layout, examples, with_outcomes=False)
        columns = tf.unstack(predict(self.layout, self._average, batch.rows()), len(self.layout.targets), 1)
        if batch.items is not None:
            columns = [batch.items.with_values(column).to_tensor() for column in columns]
        return {target.name: column for target, column in zip(self.layout.targets, columns, strict=True)}
