"""One decoder a format. Each turns a payload into the dicts and lists that `fields.lookup` searches."""

from functools import partial

from pipeline.extras import needs_extra
from pipeline.job import Job, Log
from pipeline.records.decoders.example import example_decoder
from pipeline.records.decoders.json import json_decoder
from pipeline.records.fields import DecoderFactory


def decoders_for(job: Job, log: Log) -> DecoderFactory:
    """Raises UsageError if the log's schema file or the extra for its format is missing."""
    match log.format:
        case "json":
            return json_decoder
        case "example" | "sequence_example":
            return lambda shape, whole: partial(example_decoder, shape)
        case "raw":
            return lambda shape, whole: lambda value: {}
        case "avro":
            with needs_extra("avro", 'format = "avro"'):
                from pipeline.records.decoders.avro import avro_decoders

            return avro_decoders(job, log)
        case "protobuf":
            from pipeline.records.decoders.protobuf import protobuf_decoders

            return protobuf_decoders(job, log)
