"""From a subject's actions to its labels, and which negatives are kept."""

from collections.abc import Iterable
from math import ceil

from xxhash import xxh3_64_intdigest

from pipeline.job import Job
from pipeline.join.rows import Stamp
from pipeline.model import Action, Subject


def sampled(key: bytes, items: Iterable[bytes], rate: float) -> list[bytes]:
    """Depends on the ids alone, so that every run agrees."""
    prefix, bound = key + b"\0", ceil(rate * 2**64)
    return [item for item in items if xxh3_64_intdigest(prefix + item) < bound]


def is_sampled(key: bytes, item: bytes, rate: float) -> bool:
    return rate == 1 or bool(sampled(key, (item,), rate))


class Tally:
    """One subject's actions, folded in any order and in constant memory."""

    __slots__ = ("_fields", "_job", "_values", "after_close", "exposed", "positive")

    def __init__(self, job: Job) -> None:
        self._job = job
        self._values: list[float | None] = [None] * len(job.labels)
        self._fields: dict[int, tuple[Stamp, bytes]] = {}
        self.positive = False
        self.exposed = job.exposure_type is None
        self.after_close: set[int] = set()  # the types of the actions that came too late for the labels

    def add(self, action: Action, offset: int) -> None:
        self.exposed |= action.type == self._job.exposure_type
        for index, label in enumerate(self._job.labels):
            if action.type in label.types:
                self.positive = True
                self._values[index] = _fold(label.aggregate, self._values[index], action.values[index])
        for index, value in enumerate(action.fields):
            if value is not None:
                seen = ((action.time_ms, offset), value)
                self._fields[index] = min(seen, self._fields.get(index, seen))

    def subject(self, item: bytes, weight: float = 1.0, action_time_ms: int | None = None) -> Subject:
        """An action's field comes from the earliest action that has it."""
        fields: list[bytes | None] = [None] * len(self._job.actions.fields)
        for index, (_, value) in self._fields.items():
            fields[index] = value
        return Subject(item, [value or 0 for value in self._values], fields, weight, "", action_time_ms)

    def corrections(self, item: bytes) -> list[Subject]:
        """One for each `any` label that was 0 at the close and has an action since."""
        corrections = []
        for index, label in enumerate(self._job.labels):
            if label.aggregate == "any" and not self._values[index] and label.types & self.after_close:
                subject = self.subject(item)
                subject.labels = [1 if at == index else value for at, value in enumerate(subject.labels)]
                subject.correction = label.name
                corrections.append(subject)
        return corrections


def _fold(aggregate: str, total: float | None, value: float | None) -> float | None:
    if aggregate == "any":
        return 1
    if aggregate == "count":
        return (total or 0) + 1
    if total is None or value is None:
        return value if total is None else total
    if aggregate == "sum":
        return total + value
    return max(total, value) if aggregate == "max" else min(total, value)
