"""Reads a record of the action log."""

from typing import Any

from pipeline.job import Job, fold_type
from pipeline.model import Action, Record, Unusable
from pipeline.records.decoders import decoders_for
from pipeline.records.fields import DeclaredFields, Decoded, Shape, lookup
from pipeline.records.identity import Identity, header, payload
from pipeline.records.values import as_float, as_id


class ActionReader:
    def __init__(self, job: Job) -> None:
        log = self._log = job.actions
        singles = [log.key, log.time, log.type, log.item, log.id, *(label.field for label in job.labels)]
        self._decode = decoders_for(job, log)(Shape().want(singles, log.fields), True)
        self._identity = Identity(log)
        self._encode_fields = DeclaredFields(log.fields).encode
        self._type_indexes = {name: index for index, name in enumerate(job.action_types)}
        self._item_source = f'item field "{log.item}"'
        self._id_source = f'id field "{log.id}"'
        self._no_values = (None,) * len(job.labels)
        # For each action type, the labels that take a number from it: their positions and fields.
        self._label_fields = [
            [(at, label.field) for at, label in enumerate(job.labels) if label.field and index in label.types]
            for index in range(len(job.action_types))
        ]

    def read(self, record: Record) -> Action | int | None:
        log = self._log
        value = payload(record)
        index = self._index_of(header(record, log.type_header)) if log.type_header else 0
        try:
            fields = self._decode(value)
            if log.type:
                index = self._index_of(lookup(fields, log.type))
            time_ms = self._identity.time_ms(record, fields)
        except Unusable:
            # An action of a type that nothing names is ignored, whatever else it lacks.
            if index is None:
                return None
            raise
        if index is None:
            return time_ms
        key = self._identity.key(record, fields)
        label_fields = self._label_fields[index]
        return Action(
            key,
            time_ms,
            index,
            as_id(lookup(fields, log.item), self._item_source) if log.item else b"",
            self._id_of(lookup(fields, log.id)) if log.id else b"",
            self._values_of(fields, label_fields) if label_fields else self._no_values,
            tuple(self._encode_fields(fields)) if log.fields else (),
        )

    def _index_of(self, value: Any) -> int | None:
        if type(value) is bytes:
            value = value.decode(errors="replace")
        elif isinstance(value, int):
            value = str(value)
        return self._type_indexes.get(fold_type(value)) if type(value) is str else None

    def _id_of(self, value: Any) -> bytes:
        if type(value) is float:
            # A data frame writes a missing id as NaN, and then the others as 42.0.
            value = None if value != value else int(value) if value.is_integer() else repr(value)
        return b"" if value in (None, "", b"") else as_id(value, self._id_source)

    def _values_of(self, fields: Decoded, label_fields: list[tuple[int, str]]) -> tuple[float | None, ...]:
        values: list[float | None] = list(self._no_values)
        for position, name in label_fields:
            if (value := lookup(fields, name)) is not None:
                try:
                    values[position] = as_float(value)
                except Unusable as error:
                    raise Unusable(f'field "{name}": {error}') from None
        return tuple(values)
