"""Gathers the source's batches into rounds. A round is shuffled and learned whole, so a position is exact."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorflow as tf

from jobs.train.layout import CORRECTION
from jobs.train.source import Source
from pipeline.errors import Failure

log = logging.getLogger(__name__)

FIRST_EXAMPLES = 256  # the fewest from which a new model's inputs are worked out
_READ_EXAMPLES = 64
_ROUND_EXAMPLES = 32_768
_ROUND_BYTES = 64 * 2**20
_WAIT_S = 5.0  # the longest that an example waits for others


class Round(NamedTuple):
    examples: list[bytes]
    position: bytes


class Rounds:
    def __init__(self, source: Source, position: bytes | None, batch_size: int, stop_at_end: bool) -> None:
        self._source, self._batch_size = source, batch_size
        self._dataset = source.dataset(_READ_EXAMPLES, position, stop_at_end=stop_at_end, heartbeat=True)
        self._has_corrections = any(feature.name == CORRECTION for feature in source.spec.features)
        self._least = 1 if position else FIRST_EXAMPLES
        self._held: list[Round] = []
        self._count = self._size_bytes = 0
        self._since_s = 0.0
        self._waiting = 0  # corrections that the last round left over

    @property
    def unlearned(self) -> int:
        return self._count

    def until(self, should_stop: Callable[[], bool]) -> Iterator[Round | None]:
        """None whenever there is nothing to learn just now."""
        for batch in self._batches():
            if should_stop():
                return
            if batch.examples:
                self._hold(batch)
            if self._count >= _ROUND_EXAMPLES or self._size_bytes >= _ROUND_BYTES:
                yield self._take() or self._take(anyway=True)
            elif self._is_due(has_caught_up=not batch.examples):
                yield self._take()
            elif not batch.examples:
                yield None
        yield self._take()

    def _is_due(self, has_caught_up: bool) -> bool:
        if self._count < max(self._least, self._waiting + 1):
            return False
        return (
            has_caught_up and self._count >= self._batch_size
        ) or time.monotonic() - self._since_s > _WAIT_S

    def _batches(self) -> Iterator[Round]:
        try:
            for examples, position in self._dataset:
                yield Round(examples.numpy().tolist(), position.numpy())
        except (tf.errors.DataLossError, tf.errors.NotFoundError, tf.errors.PermissionDeniedError) as error:
            cause = error.message.rpartition("}} ")[2].partition(" [Op:")[0].partition("\n")[0]
            raise Failure(
                f"Cannot read a file of the output: {cause}\n"
                "Find it with `fifojoin inspect`. Restore it, or delete it and pass --accept-data-loss."
            ) from None
        except tf.errors.OpError:
            if self._source.failure is None:
                raise
            raise self._source.failure from None

    def _hold(self, batch: Round) -> None:
        if self._count == self._waiting:
            self._since_s = time.monotonic()
        self._held.append(batch)
        self._count += len(batch.examples)
        self._size_bytes += sum(map(len, batch.examples))

    def _take(self, anyway: bool = False) -> Round | None:
        """Corrections only push predictions up, so those at the end wait for examples to go with them."""
        end = len(self._held)
        while end and not anyway and self._are_corrections(self._held[end - 1].examples):
            end -= 1
        if anyway:
            log.warning(
                "Learning %s corrections in a row, so predictions run high for now.", f"{self._count:,}"
            )
        taken, self._held = self._held[:end], self._held[end:]
        self._count = self._waiting = sum(len(batch.examples) for batch in self._held)
        self._size_bytes = sum(len(example) for batch in self._held for example in batch.examples)
        if not taken:
            return None
        self._least = 1
        return Round([example for batch in taken for example in batch.examples], taken[-1].position)

    def _are_corrections(self, examples: list[bytes]) -> bool:
        if not self._has_corrections:
            return False
        named = tf.io.parse_example(examples, {CORRECTION: tf.io.FixedLenFeature([], tf.string, "")})
        return all(named[CORRECTION].numpy())
