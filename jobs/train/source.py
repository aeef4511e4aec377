"""A job's output as a `tf.data.Dataset` that follows it as it grows. docs/training.md shows its use."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from pipeline.errors import Failure, UsageError
from pipeline.follow.bookmark import Bookmark, read_bookmark
from pipeline.follow.files import FileFollower, Stretch
from pipeline.follow.output import Follower, follow, load_for_reading, require_spec
from pipeline.follow.topic import Examples, TopicFollower
from pipeline.job import Job
from pipeline.records.spec import KnownFeature

_BUFFER_BYTES = 2**18
DTYPES = {"int": tf.int64, "float": tf.float32, "string": tf.string}
_TEXT, _NUMBER = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)


class Source:
    """The committed examples of a job, or those of one shard of them."""

    def __init__(
        self,
        job: Job | str | os.PathLike[str],
        *,
        shard: tuple[int, int] = (0, 1),
        accept_data_loss: bool = False,
    ) -> None:
        self._job = job if isinstance(job, Job) else load_for_reading(job)
        self._shard, self._accept_data_loss = shard, accept_data_loss
        self.spec = require_spec(self._job)
        self.failure: Failure | None = None  # what stopped a dataset; TensorFlow raises only its own errors

    @property
    def features(self) -> dict[str, Any]:
        """For `tf.io.parse_example`, or the context of `tf.io.parse_sequence_example`."""
        return io_features([feature for feature in self.spec.features if not feature.sequence])

    @property
    def sequence_features(self) -> dict[str, Any]:
        return io_features([feature for feature in self.spec.features if feature.sequence])

    def parse(self, serialized: Any) -> dict[str, Any]:
        """A batch's features by name. Those with no fixed number of values are ragged."""
        return parse(serialized, self.features, self.sequence_features)

    def dataset(
        self,
        batch_size: int = 256,
        position: Any = None,
        *,
        stop_at_end: bool = False,
        heartbeat: bool = False,
    ) -> Any:
        """Pairs of a batch of serialized examples and the position after it. Each iteration starts anew.

        A batch is short at the end of a file, or when no more has been committed. With `heartbeat`, there
        are empty batches for as long as that is so.
        """
        if batch_size < 1:
            raise UsageError(f"batch_size is {batch_size}. Make it 1 or more.")
        position = position.numpy() if tf.is_tensor(position) else position
        read_bookmark(position, self._shard)  # A wrong one is refused here, rather than inside TensorFlow.

        def settings() -> tuple[Job, Bookmark, bool, bool]:
            return self._job, read_bookmark(position, self._shard), stop_at_end, self._accept_data_loss

        def stretches() -> Iterator[Stretch]:
            follower = FileFollower(*settings())
            return self._parts(follower, stop_at_end, heartbeat, lambda at: Stretch("", "", 0, 0, b"", at))

        def examples() -> Iterator[tuple[Any, bytes]]:
            follower = TopicFollower(*settings(), batch_size)
            for values, after in self._parts(follower, stop_at_end, heartbeat, lambda at: Examples([], at)):
                yield tf.constant(values, tf.string), after

        if self._job.output.topic:
            signature = (tf.TensorSpec([None], tf.string), _TEXT)
            return tf.data.Dataset.from_generator(examples, output_signature=signature)
        files = tf.data.Dataset.from_generator(
            stretches, output_signature=Stretch(_TEXT, _TEXT, _NUMBER, _NUMBER, _TEXT, _TEXT)
        )
        # A stretch's path lasts until the next is asked for, so nothing may read ahead between these two.
        batches = files.flat_map(lambda stretch: _batches(stretch, batch_size))
        return batches.map(lambda batch, start, stretch: _with_position(batch, start, stretch, batch_size))

    def _parts[Part](
        self, follower: Follower[Part], stop_at_end: bool, heartbeat: bool, empty: Callable[[bytes], Part]
    ) -> Iterator[Part]:
        try:
            for part in follow(follower, is_patient=not stop_at_end):
                if part is not None:
                    yield part
                elif heartbeat:
                    yield empty(follower.bookmark.encode())
        except Failure as failure:
            self.failure = failure
            raise


def io_features(features: Sequence[KnownFeature]) -> dict[str, Any]:
    def described(feature: KnownFeature) -> Any:
        if not feature.scalar:
            return tf.io.RaggedFeature(DTYPES[feature.type], row_splits_dtype=tf.int64)
        if feature.sequence:  # Lists differ in length, so a batch is padded, and the padding has weight 0.
            return tf.io.FixedLenSequenceFeature([], DTYPES[feature.type], allow_missing=True)
        return tf.io.FixedLenFeature([], DTYPES[feature.type])

    return {feature.name: described(feature) for feature in features}


def parse(serialized: Any, context: dict[str, Any], lists: dict[str, Any]) -> dict[str, Any]:
    if not lists:
        return dict(tf.io.parse_example(serialized, context))
    parsed = tf.io.parse_sequence_example(serialized, context, lists)
    return {**parsed[0], **parsed[1]}


def _batches(stretch: Any, batch_size: int) -> Any:
    """Python sees a file once, and its records never. This runs for each file, so it holds no `map`."""

    def read() -> Any:
        # The op itself, as the class wraps it in two more datasets that each record passes through.
        op = tf.raw_ops.TFRecordDataset(
            filenames=stretch.path, compression_type=stretch.compression, buffer_size=_BUFFER_BYTES
        )
        records = tf.data.experimental.from_variant(op, _TEXT)
        return tf.cond(stretch.skip > 0, lambda: records.skip(stretch.skip), lambda: records).batch(
            batch_size
        )

    batches = tf.cond(
        stretch.path != "", read, lambda: tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
    )
    starts = tf.data.Dataset.range(stretch.skip, 2**62, batch_size)
    return tf.data.Dataset.zip(batches, starts, tf.data.Dataset.from_tensors(stretch).repeat())


def _with_position(batch: Any, start: Any, stretch: Any, batch_size: int) -> tuple[Any, Any]:
    size = tf.size(batch, tf.int64)
    inside = tf.strings.join([stretch.opening, tf.strings.as_string(start + size), "}"])
    return batch, tf.where((size < batch_size) | (start + size == stretch.records), stretch.position, inside)
