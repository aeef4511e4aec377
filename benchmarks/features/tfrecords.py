"""Writing TFRecords and reading them in a trainer, beside TensorFlow's own writer and reader."""

import os
import random
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.features.backfills import REQUESTS, backfill, write_inputs
from benchmarks.features.contest import Contest, Contestant, expect
from benchmarks.features.spellings import example_of, published, write_job
from benchmarks.features.traffic import Traffic
from pipeline.job import load_job
from pipeline.join.position import Position
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import open_destination
from pipeline.output.entry import Inputs

_BATCH = 256


@cache
def _tensorflow() -> Any:
    import tensorflow

    return tensorflow


def writing(scale: int, folder: Path) -> Iterator[Contest]:
    """Both make their file durable. Ours also writes two entries of the commit log."""
    small = [example_of(request) for request in Traffic(1000).requests] * 10 * scale
    large = [random.Random(number).randbytes(64 * 1024) for number in range(100)] * 2 * scale
    for name, records, compression in (
        ("TFRecord writing", small, "none"),
        ("TFRecord writing, 64 KiB", large, "none"),
        ("TFRecord writing, gzip", small[: len(small) // 2], "gzip"),
    ):
        check = partial(_check_written, records, compression)
        ours = Contestant(
            partial(_write_ours, records),
            check,
            partial(
                write_job, name="bench", traffic=Traffic(0), changes={"output": {"compression": compression}}
            ),
        )
        baseline = Contestant(partial(_write_theirs, records, compression), check, lambda _: _tensorflow())
        yield Contest(len(records), "tf.io.TFRecordWriter", baseline, {name: ours})


def _write_ours(records: Sequence[bytes], folder: Path) -> list[Path]:
    job = load_job(folder / "job.toml", kafka=False)
    log = CommitLog(job, Inputs(1, "", ""), open_destination(job), 0, "bench")
    claim = log.claim(Position.start)
    staging = log.destination.stage(claim)
    for record in records:
        staging.add_examples(0, [[record]])
    log.commit(
        log.next_entry(claim, claim.position, claim.sealed_ms, staging.seal(), "running"), claim, staging
    )
    return published(folder)


def _write_theirs(records: Sequence[bytes], compression: str, folder: Path) -> list[Path]:
    tf, path = _tensorflow(), folder / "out.tfrecord"
    options = tf.io.TFRecordOptions("GZIP", compression_level=1) if compression == "gzip" else None
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for record in records:
            writer.write(record)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return [path]


def _check_written(records: Sequence[bytes], compression: str, _: Path, paths: list[Path]) -> None:
    dataset = _tensorflow().data.TFRecordDataset(list(map(str, paths)), "GZIP" * (compression == "gzip"))
    found = list(chain.from_iterable(dataset.batch(_BATCH).as_numpy_iterator()))
    expect("whether TensorFlow reads back what was written", found == records, True)


def reading(scale: int, folder: Path) -> Iterator[Contest]:
    """Both parse each batch, as a trainer must."""
    from jobs.train.source import Source

    traffic = Traffic(REQUESTS * scale)
    joined = backfill(traffic, write_inputs(folder, traffic, "jsonl"))
    joined.prepare(folder)
    joined.run(folder)
    source = Source(folder / "job.toml")

    def count(batches: Any) -> tuple[int, int]:
        labels = [parsed["click"].numpy() for parsed in batches.map(source.parse)]
        return sum(map(len, labels)), sum(int(batch.sum()) for batch in labels)

    def ours(_: Path) -> tuple[int, int]:
        return count(source.dataset(_BATCH, stop_at_end=True).map(lambda batch, _: batch))

    def plain(_: Path) -> tuple[int, int]:
        return count(_tensorflow().data.TFRecordDataset(list(map(str, published(folder)))).batch(_BATCH))

    def check(_: Path, counts: tuple[int, int]) -> None:
        expect("the number of examples and of clicks", counts, (traffic.count, len(traffic.actions)))

    ours(folder)  # The first dataset of a process loads much of TensorFlow.
    features = {"trainer's input": Contestant(ours, check)}
    yield Contest(traffic.count, "TFRecordDataset", Contestant(plain, check), features)


SUITES = {"writing": writing, "reading": reading}
