"""What an example and a reject say, read back from their bytes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, get_args

import msgspec
from msgspec import Struct

from pipeline.job import Job
from pipeline.model import Reason, Side
from pipeline.records.messages import SequenceExample, contents

REASONS: tuple[Reason, ...] = get_args(Reason)


class Outcome(Struct, frozen=True):
    """What the join added to one subject of an example."""

    key: bytes
    time_ms: int
    item: bytes
    correction: str
    action_time_ms: int | None
    labels: tuple[float, ...]  # one for each of Job.labels
    weight: float


def key_of(example: bytes) -> bytes:
    """Several times quicker than `outcomes_of`."""
    return b"".join(SequenceExample.FromString(example).context.feature["join_key"].bytes_list.value[:1])


def outcomes_of(job: Job, example: bytes) -> list[Outcome]:
    parsed = SequenceExample.FromString(example)
    context, lists = parsed.context.feature, parsed.feature_lists.feature_list

    def value(name: str, step: int = 0, default: Any = None) -> Any:
        feature = context[name] if name in context else lists[name].feature[step] if name in lists else None
        return default if feature is None else next(iter(contents(feature)[1]), default)

    outcomes = (
        Outcome(
            value("join_key", default=b""),
            value("join_time_ms", default=0),
            value("join_item", step, b""),
            value("join_correction", default=b"").decode(errors="replace"),
            value("join_action_time_ms"),
            tuple(value(label.name, step, 0) for label in job.labels),
            value("sample_weight", step, 1.0),
        )
        for step in range(len(lists["join_item"].feature) if "join_item" in lists else 1)
    )
    return [outcome for outcome in outcomes if outcome.weight]  # A weight of 0 only fills a list.


class Source(Struct, frozen=True):
    """A place in a topic or, for a backfill, in a file."""

    topic: str = ""
    partition: int = 0
    offset: int = 0
    file: str = ""
    line: int = 0
    row: int = 0

    def __str__(self) -> str:
        if self.topic:
            return f'"{self.topic}" [{self.partition}] at offset {self.offset}'
        return f"{self.file}, line {self.line}" if self.line else f"{self.file}, row {self.row}"


class Reject(Struct):
    reason: Reason
    error: str
    source: Source
    payload: str | None = None
    payload_encoding: str = ""

    def side(self, job: Job) -> Side | None:
        """None for a backfill's, which names only a file."""
        return (
            ("features" if self.source.topic == job.features.topic else "actions")
            if self.source.topic
            else None
        )


_decode_reject = msgspec.json.Decoder(Reject).decode


def read_rejects(lines: Iterable[bytes]) -> Iterator[tuple[Reject, bytes]]:
    """Each with its line. Others may write to a topic of rejects too, and what they write is passed over."""
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            reject = _decode_reject(line)
            yield reject, line
