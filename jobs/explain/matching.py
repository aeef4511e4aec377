"""Tells the records of one key from the rest, including those that the join ignores or cannot read."""

import re

from msgspec import Struct

from pipeline.job import Job
from pipeline.kafka.inputs import time_of
from pipeline.model import Formats, Record, Side, Unusable
from pipeline.records.decoders import decoders_for
from pipeline.records.fields import Shape, lookup
from pipeline.records.identity import Identity, header, payload


class Found(Struct):
    side: Side
    partition: int
    record: Record
    time_ms: int | None  # None where it cannot be read
    type: str | None = None  # an action's, as logged
    item: str | None = None

    @property
    def place(self) -> tuple[Side, int, int]:
        return self.side, self.partition, self.record.offset


class Matcher:
    def __init__(self, job: Job, formats: Formats, side: Side, key: bytes) -> None:
        log = job.features if side == "features" else job.actions
        self._formats, self._side, self._key, self._identity = formats, side, key, Identity(log)
        self._actions = job.actions if side == "actions" else None
        self._names = [job.actions.type, job.actions.item] if side == "actions" else [None, None]
        self._decode = decoders_for(job, log)(Shape().want([log.key, *self._names], {}), False)
        self._is_field = log.key is not None
        # A record holds such a key as it is, unless a binary format holds it as a number.
        is_number = key.lstrip(b"-").isdigit() and log.format != "json"
        self._is_literal = re.fullmatch(rb"[\w.:-]+", key) is not None and not is_number
        self._mention = re.compile(rb"(?<![\w.-])%s(?![\w.-])" % re.escape(key))

    def match(self, partition: int, record: Record) -> Found | None:
        if not self._has_key(record):
            return None
        try:
            fields = self._decode(payload(record)) if any(self._names) else {}
        except Unusable:
            fields = {}
        action_type, item = (lookup(fields, name) if name else None for name in self._names)
        if self._actions and self._actions.type_header:
            action_type = header(record, self._actions.type_header)
        time_ms = time_of(self._formats, self._side, record)
        return Found(self._side, partition, record, time_ms, _text(action_type), _text(item))

    def _has_key(self, record: Record) -> bool:
        key, value = self._key, record.value or b""
        if self._is_field and self._is_literal and key not in value and record.key != key:
            return False
        try:
            return self._identity.key(record, self._decode(payload(record)) if self._is_field else {}) == key
        except Unusable:  # It has no key that the join can read, and that may be the very explanation.
            return record.key == key or (not key.isdigit() and self._mention.search(value) is not None)


def _text(value: object) -> str | None:
    return (
        value.decode(errors="replace") if isinstance(value, bytes) else None if value is None else str(value)
    )
