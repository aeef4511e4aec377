"""Appends what the join found to a request's own features."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from pipeline.job import FieldType, Job
from pipeline.model import Pieces, Subject
from pipeline.records.fields import DeclaredFields
from pipeline.records.hook import Hook
from pipeline.records.requests import Contents
from pipeline.records.spec import label_type
from pipeline.records.wire import (
    EMPTY,
    FEATURE_LISTS,
    FEATURES,
    STEP,
    Prefixes,
    encode_float,
    encode_int,
    encode_string,
    entry_prefixes,
)

_FLOAT32_MAX = 2.0**128 - 2.0**104

_KEY = entry_prefixes("join_key")
_TIME = entry_prefixes("join_time_ms")
_ITEM = entry_prefixes("join_item")
_ACTION_TIME = entry_prefixes("join_action_time_ms")
_CORRECTION = entry_prefixes("join_correction")


class ExampleWriter:
    def __init__(self, job: Job) -> None:
        self._listwise = job.output.listwise
        self._corrects = job.join.correct_until_ms is not None
        self._hook = Hook(job) if job.output.transform else None
        self._item_fields = _columns(job.features.item_fields)
        self._encode_item = DeclaredFields(job.features.item_fields).encode
        self._action_fields = _columns(job.actions.fields)
        labels = {label.name: label_type(label) for label in job.labels}
        self._outcomes = _columns(labels | {"sample_weight": "float"})
        # Most subjects have one of a few outcomes, and nearly all have the one of a negative.
        self._outcome_features = lru_cache(maxsize=1024)(self._encode_outcome)
        self._outcome_entries = lru_cache(maxsize=1024)(self._encode_outcome_entries)

    def write(
        self, request: Contents, key: bytes, time_ms: int, subjects: Sequence[Subject]
    ) -> Sequence[Pieces | None]:
        identity = _KEY.wrap(encode_string(key)) + _TIME.wrap(encode_int(time_ms))
        if not self._listwise:
            tails = [self._one_subject(request, identity, subject) for subject in subjects]
        else:
            tails = [FEATURES.wrap(identity) + self._all_subjects(request, subjects)] if subjects else []
        if self._hook:
            return self._hook.apply(b"".join(request.shared), tails)
        return [(*request.shared, tail) for tail in tails]

    def _one_subject(self, request: Contents, identity: bytes, subject: Subject) -> bytes:
        pieces = [identity, self._outcome_entries(subject.correction, subject.weight, *subject.labels)]
        if subject.item:
            pieces.append(_ITEM.wrap(encode_string(subject.item)))
            _add_entries(pieces, self._item_fields, self._encode_item(request.items[subject.item]))
        if subject.fields:
            _add_entries(pieces, self._action_fields, subject.fields)
        if subject.action_time_ms is not None:
            pieces.append(_ACTION_TIME.wrap(encode_int(subject.action_time_ms)))
        return FEATURES.wrap(b"".join(pieces))

    def _all_subjects(self, request: Contents, subjects: Sequence[Subject]) -> bytes:
        """Feature lists with one step an item, in the request's order."""
        waiting = {subject.item: subject for subject in subjects}
        # A passed-through record may have lists of its own, which must stay in step with ours.
        ids = request.listed or [item for item in request.items if item in waiting]
        no_fields = [None] * len(self._action_fields)
        unwritten = Subject(b"", [0] * (len(self._outcomes) - 1), no_fields, weight=0.0)
        rows = []
        for item in ids:
            subject = waiting.pop(item, unwritten)
            outcome = self._outcome_features(subject.weight, *subject.labels)
            own = self._encode_item(request.items[item])
            rows.append((encode_string(item), *own, *(subject.fields or no_fields), *outcome))
        columns = [(_ITEM, "string"), *self._item_fields, *self._action_fields, *self._outcomes]
        entries = [
            entry.wrap(_steps(features, EMPTY[field_type]))
            for (entry, field_type), features in zip(columns, zip(*rows, strict=True), strict=True)
        ]
        return FEATURE_LISTS.wrap(b"".join(entries))

    def _encode_outcome(self, weight: float, *labels: float) -> list[bytes | None]:
        # A sum can pass the largest float32, and a label is never left out.
        return [
            encode_int(value)
            if field_type == "int"
            else encode_float(max(-_FLOAT32_MAX, min(value, _FLOAT32_MAX)))
            for (_, field_type), value in zip(self._outcomes, (*labels, weight), strict=True)
        ]

    def _encode_outcome_entries(self, correction: str, weight: float, *labels: float) -> bytes:
        pieces = [_CORRECTION.wrap(encode_string(correction))] if self._corrects else []
        _add_entries(pieces, self._outcomes, self._encode_outcome(weight, *labels))
        return b"".join(pieces)


def _columns(types: dict[str, FieldType]) -> list[tuple[Prefixes, FieldType]]:
    return [(entry_prefixes(name), field_type) for name, field_type in types.items()]


def _add_entries(
    pieces: list[bytes], columns: list[tuple[Prefixes, FieldType]], features: Sequence[bytes | None]
) -> None:
    for (entry, _), feature in zip(columns, features, strict=True):
        if feature is not None:
            pieces += entry[len(feature)], feature


def _steps(features: Iterable[bytes | None], missing: bytes) -> bytes:
    return b"".join([STEP.wrap(feature or missing) for feature in features])
