"""Opens both logs, tells their formats, and samples them."""

from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from msgspec.structs import replace

from jobs.init.cells import read_as_cells
from jobs.init.columns import Columns
from jobs.init.times import Timing, timings_of
from jobs.init.wishes import Connection, Wishes
from jobs.sampling.contents import decode_example, decode_json, full_decoder, parse_example
from jobs.sampling.sample import Limit, Read, Sample, take, take_both
from jobs.sampling.sources import FileSource, Source, TopicSource, is_table
from jobs.sampling.wording import listed, quoted
from pipeline.errors import Failure, UsageError
from pipeline.files import expand
from pipeline.job import parse_job
from pipeline.job.settings import Format
from pipeline.kafka.cluster import Cluster
from pipeline.model import SIDES, Record, Side, Unusable
from pipeline.records.fields import Decoded, Decoder

_HEAD_RECORDS = 200
_BYTES_PER_RECORD = 640
_ACTIONS_PER_REQUEST = 3
_BARE_JOB = 'name = "init"\njoin.window = "1m"\nlabels.any = {}'

Parsed = tuple[Record, Decoded | None]


@dataclass
class Encoding:
    format: Format
    decode: Decoder
    schema: Path | None = None
    message: str | None = None

    def parse(self, record: Record) -> Parsed:
        with suppress(Unusable):
            return record, self.decode(record.value or b"")
        return record, None


@dataclass
class SampledLog:
    side: Side
    encoding: Encoding
    sample: Sample[Parsed]
    is_table: bool

    def __post_init__(self) -> None:
        self.rows = [row for row in self.sample.rows if row.value[1] is not None]
        messages = (row.value[0] for row in self.rows)
        self.columns = Columns((row.value[1] or {} for row in self.rows), messages)
        for column in self.columns.fields.values() if self.is_table else ():
            read_as_cells(column)


def sample_logs(wishes: Wishes, connection: Connection) -> dict[Side, SampledLog]:
    sources = _topics(wishes, connection) if connection.kafka else _files(wishes)
    encodings, reads = {}, {}
    for side in SIDES:
        head = take(sources[side], lambda record: (None, record), Limit.of(_HEAD_RECORDS, 16_384))
        records = [row.value for row in head.rows if row.value.value]
        if not records:
            raise Failure(f"{listed(wishes.paths[side])}: there are no records. Name other --{side}.")
        encoding = encodings[side] = _encoding_of(side, records, wishes, connection)
        # Any time of the log will do to make the two samples meet. The right one is settled with the key.
        decoded = [(record, fields) for record, fields in map(encoding.parse, records) if fields is not None]
        columns = Columns((fields for _, fields in decoded), (record for record, _ in decoded))
        timing = None
        with suppress(Failure):
            timing = timings_of(side, columns, wishes)[0]
        reads[side] = _reader(encoding, timing)
    limits: dict[Side, Limit] = {
        "features": Limit.of(wishes.records, _BYTES_PER_RECORD),
        "actions": Limit.of(wishes.records * _ACTIONS_PER_REQUEST, _BYTES_PER_RECORD // _ACTIONS_PER_REQUEST),
    }
    samples = take_both(sources, reads, limits)
    return {
        side: SampledLog(side, encodings[side], samples[side], _is_table(sources[side])) for side in SIDES
    }


def _is_table(source: Source) -> bool:
    return isinstance(source, FileSource) and any(map(is_table, source.files))


def _reader(encoding: Encoding, timing: Timing | None) -> Read[Parsed]:
    def read(record: Record) -> tuple[int | None, Parsed]:
        parsed = encoding.parse(record)
        return timing.time_of(record, parsed[1] or {}) if timing else None, parsed

    return read


def _files(wishes: Wishes) -> dict[Side, Source]:
    return {side: FileSource(expand(wishes.paths[side])) for side in SIDES}


def _topics(wishes: Wishes, connection: Connection) -> dict[Side, Source]:
    cluster = Cluster(connection.kafka)
    sources: dict[Side, Source] = {}
    for side in SIDES:
        name, *others = wishes.paths[side]
        if others:
            raise UsageError(f"--{side} takes one topic. Give it once.")
        if not (topic := cluster.topic(name)):
            names = sorted(cluster.topic_names())
            near = get_close_matches(name, names, 1)
            fix = (
                f"Did you mean {quoted(near[0])}?"
                if near
                else f"The topics are: {listed(names, 20) or 'none'}."
            )
            raise Failure(f"--{side}: topic {quoted(name)} does not exist. {fix}")
        sources[side] = TopicSource(cluster, connection.kafka, name, topic.partitions)
    return sources


def _encoding_of(side: Side, records: list[Record], wishes: Wishes, connection: Connection) -> Encoding:
    """The one that reads the most records."""

    def score(encoding: Encoding) -> int:
        return sum(encoding.parse(record)[1] is not None for record in records)

    best = max(_encodings(wishes.schemas[side], connection), key=score)
    if not score(best):
        problem = "do not fit the schema" if wishes.schemas[side] else "are neither JSON objects nor Examples"
        raise Failure(
            f"The first records of the {side} {problem}.\n"
            f"For Avro or Protobuf, give --schema-registry URL or the right --{side}-schema FILE."
        )
    if best.format == "example" and any(map(_has_feature_lists, records)):
        best.format = "sequence_example"
    return best


def _has_feature_lists(record: Record) -> bool:
    with suppress(Unusable):
        return bool(parse_example(record.value or b"").HasField("feature_lists"))
    return False


def _encodings(schema: str | None, connection: Connection) -> list[Encoding]:
    job = replace(parse_job(_BARE_JOB, ".", kafka=False), schema_registry=connection.registry)

    def by_schema(record_format: Format, file: Path | None = None, message: str | None = None) -> Encoding:
        log = replace(job.features, format=record_format, schema=file, message=message)
        return Encoding(record_format, full_decoder(replace(job, features=log), log), file, message)

    if schema:
        file, _, message = schema.partition("#")
        is_avro = file.endswith((".avsc", ".json"))
        return [by_schema("avro" if is_avro else "protobuf", Path(file).absolute(), message or None)]
    registered = [by_schema("avro"), by_schema("protobuf")] if connection.registry else []
    return [Encoding("json", decode_json), Encoding("example", decode_example), *registered]
