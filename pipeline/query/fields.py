"""A feature record's fields as SQL values. One that is missing or malformed is null."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from fifokv.sql.source import Value
from pipeline.job import FieldType, Job, load_job, parse_job
from pipeline.job.settings import PASSED_THROUGH, Format
from pipeline.model import Unusable
from pipeline.records.decoders import decoders_for
from pipeline.records.fields import DecoderFactory, Shape, lookup
from pipeline.records.values import as_float, as_int, as_text

_BARE_JOB = 'name = "query"\njoin.window = "1s"\nlabels.any = {}'
_CONVERTERS: Mapping[FieldType, Callable[[Any], Value]] = {
    "int": as_int,
    "float": as_float,
    "string": lambda value: as_text(value).decode(errors="backslashreplace"),
}


class Layout(msgspec.Struct, frozen=True):
    """How to read a job's records. A worker stores it, so that a query needs no job file."""

    job_file: bytes
    format: Format
    schema: bytes | None
    message: str | None
    fields: dict[str, FieldType]  # the declared ones, and those that are only indexed
    index: tuple[str, ...]

    @classmethod
    def of(cls, job: Job) -> Self:
        log, index = job.features, job.store.index
        fields = log.fields | {name: log.fields.get(name, "string") for name in index}
        schema = bytes(log.schema) if log.schema else None
        return cls(bytes(job.path), log.format, schema, log.message, fields, index)

    @property
    def index_settings(self) -> list[Any]:
        """An index that was made with others must be made again."""
        return [self.format, self.message, [[name, self.fields[name]] for name in self.index]]

    def decoders(self) -> DecoderFactory:
        """Only a registry's settings come from the job file, as they may be secret."""
        path, schema = _path(self.job_file), _path(self.schema) if self.schema else None
        needs_registry = self.format in ("avro", "protobuf") and not schema
        job = load_job(path) if needs_registry else parse_job(_BARE_JOB, path.parent, kafka=False)
        log = replace(job.features, format=self.format, schema=schema, message=self.message)
        return decoders_for(replace(job, path=path, features=log), log)


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))


class FieldReader:
    """Indexed fields have a reader of their own, so that a scan sees in them just what the index has."""

    def __init__(self, layout: Layout, decoders: DecoderFactory, names: Iterable[str] | None = None) -> None:
        """With no names, reads the indexed fields. These hold one value each, and are looked for lazily."""
        types = {name: layout.fields[name] for name in (layout.index if names is None else names)}
        self._takes_lists = names is not None
        self._all_are_lists = layout.format in PASSED_THROUGH
        self._decode = decoders(Shape().want([], types), self._takes_lists)
        self._converters = [(name, _CONVERTERS[field_type]) for name, field_type in types.items()]

    def read(self, record: bytes) -> dict[str, Value]:
        try:
            decoded = self._decode(record)
        except Unusable:
            decoded = {}
        cells = {}
        for name, convert in self._converters:
            value = lookup(decoded, name)
            try:
                cells[name] = self._list(value, convert) if type(value) is list else convert(value)
            except Unusable:
                cells[name] = None
        return cells

    def _list(self, values: list[Any], convert: Callable[[Any], Value]) -> Value:
        if self._all_are_lists and len(values) == 1:
            return convert(values[0])
        if not self._takes_lists:
            return None
        return msgspec.json.encode([None if value is None else convert(value) for value in values]).decode()
