"""Avro records: bare ones by a schema file, or framed ones by a schema registry."""

import json
from functools import cache, partial
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

from pipeline.job import Job, Log
from pipeline.model import Unusable
from pipeline.records.decoders.registry import FRAME_BYTES, Registered, Registry
from pipeline.records.decoders.schemas import read_schema_file, schema_error
from pipeline.records.fields import Decoded, Decoder, DecoderFactory, Shape


def avro_decoders(job: Job, log: Log) -> DecoderFactory:
    if log.schema:
        try:
            schema = _Schema(Registered(read_schema_file(job, log).decode("utf-8-sig"), {}))
        except ValueError as error:
            problem = f"{log.schema} cannot be used: {error}. Name an .avsc file that defines a record."
            raise schema_error(job, log, "schema", problem) from None
        return lambda shape, whole: partial(schema.decode, start=0, names=_names(shape, whole))

    registry = Registry(job, log, _Schema)

    def framed(shape: Shape, whole: bool) -> Decoder:
        names = _names(shape, whole)
        return lambda value: registry.schema_of(value).decode(value, FRAME_BYTES, names)

    return framed


def _names(shape: Shape, whole: bool) -> frozenset[str] | None:
    return None if whole else frozenset(shape.parts)


class _Schema:
    def __init__(self, registered: Registered) -> None:
        """Raises ValueError."""
        named: dict[str, Any] = {}
        try:
            for text in [*registered.references.values(), registered.text]:
                self._parsed: Any = parse_schema(json.loads(text, object_hook=_as_stored), named)
        except Exception as error:  # fastavro has no one type for a wrong schema.
            raise ValueError(f"{type(error).__name__}: {error}") from None
        if not isinstance(self._parsed, dict) or self._parsed["type"] != "record":
            raise ValueError("its top level is not a record")
        self._up_to = cache(self._cut_after)

    def decode(self, value: bytes, start: int, names: frozenset[str] | None) -> Decoded:
        """With `names`, stops after the last field of these."""
        stream = BytesIO(value)
        stream.seek(start)
        try:
            record: Any = schemaless_reader(stream, self._up_to(names) if names else self._parsed, None)
        except Exception as error:  # Nor for wrong bytes.
            raise Unusable(f"not Avro of this schema, or cut short ({type(error).__name__})") from None
        if not names and stream.tell() < len(value):
            raise Unusable("not Avro of this schema: bytes are left after the last field")
        return record  # type: ignore[no-any-return]

    def _cut_after(self, names: frozenset[str]) -> Any:
        fields = self._parsed["fields"]
        needed = max((at for at, field in enumerate(fields, start=1) if field["name"] in names), default=0)
        return {**self._parsed, "fields": fields[:needed]}


def _as_stored(node: dict[str, Any]) -> dict[str, Any]:
    """Leaves a timestamp a number and a UUID text, as the declared types take them."""
    if node.get("logicalType") != "decimal":
        node.pop("logicalType", None)
    return node
