"""Puts a job's readers and its example writer behind the interface that the join's rules use."""

from collections.abc import Sequence

from msgspec import Struct

from pipeline.job import Job
from pipeline.model import Action, Formats, Pieces, Record, Subject
from pipeline.records.actions import ActionReader
from pipeline.records.decoders import decoders_for
from pipeline.records.examples import ExampleWriter
from pipeline.records.fields import Decoded, Shape
from pipeline.records.identity import Identity, payload
from pipeline.records.requests import Contents, request_reader

_NO_FIELDS: Decoded = {}


def formats_for(job: Job) -> Formats:
    """Raises UsageError if a schema file, the hook or an extra that the job needs cannot be loaded."""
    return _JobFormats(job)


class _Request(Struct, gc=False):
    items: Sequence[bytes]
    contents: Contents
    writer: ExampleWriter

    def examples(self, key: bytes, time_ms: int, subjects: Sequence[Subject]) -> Sequence[Pieces | None]:
        return self.writer.write(self.contents, key, time_ms, subjects)


class _JobFormats:
    def __init__(self, job: Job) -> None:
        log = job.features
        decoders = decoders_for(job, log)
        wanted = Shape().want([log.key, log.time], {})
        self._decode_identity = decoders(wanted, False) if wanted.parts else None
        self._identity = Identity(log)
        self._read_request = request_reader(job, decoders)
        self._read_action = ActionReader(job).read
        self._writer = ExampleWriter(job)

    def identify(self, record: Record) -> tuple[bytes, int]:
        value, decode = payload(record), self._decode_identity
        fields = decode(value) if decode else _NO_FIELDS
        return self._identity.key(record, fields), self._identity.time_ms(record, fields)

    def request(self, value: bytes) -> _Request:
        contents = self._read_request(value)
        return _Request(list(contents.items), contents, self._writer)

    def action(self, record: Record) -> Action | int | None:
        return self._read_action(record)
