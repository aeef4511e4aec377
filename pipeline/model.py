"""What passes between the record formats and the join's rules."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

Side = Literal["features", "actions"]
SIDES: tuple[Side, Side] = ("features", "actions")

Reason = Literal["invalid", "too_large", "late", "no_features"]

# One serialized example, in pieces, so that a large record that passes through is never copied.
Pieces = Sequence[bytes]


class Unusable(Exception):
    """One record cannot be used. It is rejected, and the job goes on."""

    def __init__(self, error: str, reason: Reason = "invalid") -> None:
        super().__init__(error)
        self.reason = reason


class Record(Struct, gc=False):
    """One Kafka message or one row of a file."""

    offset: int
    timestamp_ms: int | None  # Kafka's
    key: bytes | None  # Kafka's
    value: bytes | None  # None is a tombstone
    headers: Sequence[tuple[str, bytes | None]] | None = None


class Action(Struct, gc=False):
    key: bytes
    time_ms: int
    type: int  # an index into Job.action_types
    item: bytes  # empty where the job has no items
    id: bytes  # empty where the action has none
    values: tuple[float | None, ...]  # one for each of Job.labels: the number in its `field`
    fields: tuple[bytes | None, ...]  # one for each of [actions.fields], encoded as the format likes


class Subject(Struct, gc=False):
    """What the join found out about one subject that is to be written."""

    item: bytes
    labels: Sequence[float]  # one for each of Job.labels
    fields: Sequence[bytes | None]  # as Action.fields
    weight: float = 1.0
    correction: str = ""
    action_time_ms: int | None = None


class Request(Protocol):
    """A feature record, parsed once however many examples come of it."""

    @property
    def items(self) -> Sequence[bytes]:
        """The distinct item ids in order, or one empty id where the job has no items."""

    def examples(self, key: bytes, time_ms: int, subjects: Sequence[Subject]) -> Sequence[Pieces | None]:
        """One example for each subject, or one for all in a listwise job. None where the hook dropped it.

        Raises Unusable.
        """


class Formats(Protocol):
    """Reads both logs. Every method raises Unusable, and its answer depends on the record alone."""

    def identify(self, record: Record) -> tuple[bytes, int]:
        """A feature record's key and time. Decodes no more than these need."""

    def request(self, value: bytes) -> Request: ...

    def action(self, record: Record) -> Action | int | None:
        """Of an action whose type nothing names, only its time, for the clock; None if that is unreadable."""
