"""Schemas from a Confluent schema registry, whose serializers frame each record so:

0x00 | schema id u32, big-endian | payload
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from pipeline.errors import Failure, UsageError
from pipeline.extras import needs_extra
from pipeline.job import Job, Log
from pipeline.model import Unusable
from pipeline.records.decoders.schemas import schema_error

FRAME_BYTES = 5
_SCHEMA_NOT_FOUND = 40403
_DEFAULTS = {"timeout": 10, "retries.wait.ms": 250}


class Registered(Struct):
    text: str
    references: dict[str, str]  # the texts that it needs, by name, each after those that it needs


class Registry[Compiled]:
    """Fetches and compiles each schema once."""

    def __init__(self, job: Job, log: Log, compile_schema: Callable[[Registered], Compiled]) -> None:
        if not job.schema_registry.get("url"):
            raise schema_error(job, log, "schema", "is missing. Name a schema file.")
        with needs_extra("registry", "[schema_registry]"):
            from confluent_kafka.schema_registry import SchemaRegistryClient

        self._job = job
        self._schema_type = log.format.upper()
        self._text_format = "serialized" if log.format == "protobuf" else None
        self._compile = compile_schema
        self._compiled: dict[bytes, Compiled] = {}
        try:
            self._client = SchemaRegistryClient(_DEFAULTS | job.schema_registry)
        except (ValueError, TypeError, OSError) as error:
            problem = f"[schema_registry] is refused by its client: {self._without_secrets(error)}"
            raise UsageError(f"{job.path}: {problem}. Mend that setting.") from None

    def schema_of(self, value: bytes) -> Compiled:
        """Raises Unusable if the fault is the record's, and Failure if it is the registry's."""
        frame = value[:FRAME_BYTES]
        if (compiled := self._compiled.get(frame)) is None:
            if len(frame) < FRAME_BYTES or frame[0] != 0:
                raise Unusable("the record has no schema id; name a schema file for records without one")
            schema_id = int.from_bytes(frame)
            registered = self._fetch(schema_id)
            try:
                compiled = self._compiled[frame] = self._compile(registered)
            except ValueError as error:
                raise Failure(f"The registry's schema {schema_id} cannot be used: {error}") from None
        return compiled

    def _fetch(self, schema_id: int) -> Registered:
        references: dict[str, str] = {}
        try:
            # A registry reads ids as signed, and answers a larger one with a plain 404.
            schema = self._find(schema_id) if schema_id < 2**31 else None
            if schema is not None:
                self._add_references(schema, references)
        except Exception as error:
            raise Failure(
                f"The schema registry did not give schema {schema_id}: {type(error).__name__}: "
                f"{self._without_secrets(error)}. "
                f"Check that it is up, and [schema_registry] in {self._job.path}."
            ) from None
        if schema is None:
            raise Unusable(f"the schema registry has no schema {schema_id}")
        if (found := schema.schema_type or "AVRO") != self._schema_type:
            raise Unusable(f"the record's schema {schema_id} is {found}, not {self._schema_type}")
        return Registered(schema.schema_str, references)

    def _find(self, schema_id: int) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            return self._client.get_schema(schema_id, fmt=self._text_format)
        except SchemaRegistryError as error:
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise
        return None

    def _add_references(self, schema: Any, references: dict[str, str]) -> None:
        for needed in schema.references or ():
            if needed.name not in references:
                # Records outlive the deletion of their subject.
                found = self._client.get_version(needed.subject, needed.version, True, self._text_format)
                self._add_references(found.schema, references)
                references[needed.name] = found.schema.schema_str or ""

    def _without_secrets(self, error: Exception) -> str:
        text = str(error)
        for setting in self._job.schema_registry.values():
            for part in setting.split(",") if isinstance(setting, str) else ():
                text = text.replace(part.strip(), "...") if part.strip() else text
        return text
