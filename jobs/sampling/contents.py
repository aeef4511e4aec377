"""All that a record holds. The join's own decoders skip whatever a job does not name."""

import json
from typing import Any

from google.protobuf.message import DecodeError

from pipeline.job import Job, Log
from pipeline.job.inputs import MAX_NAME_PARTS
from pipeline.job.settings import PASSED_THROUGH
from pipeline.model import Unusable
from pipeline.records.decoders import decoders_for
from pipeline.records.decoders.example import MALFORMED
from pipeline.records.fields import Decoded, Decoder, Shape
from pipeline.records.messages import SequenceExample, contents

_SCHEMA_DEPTH = 5  # A Protobuf message may hold itself.


def full_decoder(job: Job, log: Log) -> Decoder:
    """The decoder raises Unusable."""
    if log.format == "json":
        return decode_json
    if log.format in PASSED_THROUGH:
        return decode_example
    return decoders_for(job, log)(Shape(parts=_AnyPart(_SCHEMA_DEPTH)).want([], log.fields), True)


def decode_json(value: bytes) -> Decoded:
    try:
        record = json.loads(value)
    except ValueError, RecursionError:
        raise Unusable("not JSON") from None
    if type(record) is not dict:
        raise Unusable("not a JSON object")
    return record


def parse_example(value: bytes) -> Any:
    try:
        return SequenceExample.FromString(value)
    except DecodeError:
        raise Unusable(MALFORMED) from None


def decode_example(value: bytes) -> Decoded:
    """The features of an Example, or a SequenceExample's context. A list of one is its value."""
    features = parse_example(value).context.feature
    if not features:
        raise Unusable(MALFORMED)
    lists = {name: contents(features[name])[1] for name in sorted(features)}
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


def flatten(record: Decoded, prefix: str = "", flat: Decoded | None = None) -> Decoded:
    """The values that are not null, by dotted name. An object is there too, before what it holds."""
    flat = {} if flat is None else flat
    for name, value in record.items():
        if value is not None:
            flat.setdefault(prefix + name, value)
            # A dotted name reaches into no object whose own name has a dot.
            if type(value) is dict and "." not in name and prefix.count(".") + 1 < MAX_NAME_PARTS:
                flatten(value, f"{prefix}{name}.", flat)
    return flat


class _AnyPart(dict[str, Shape]):
    """The parts of a shape that wants every field."""

    def __init__(self, depth: int) -> None:
        self._depth = depth

    def __contains__(self, name: object) -> bool:
        return self._depth > 0 or super().__contains__(name)

    def __missing__(self, name: str) -> Shape:
        return Shape(parts=_AnyPart(self._depth - 1))
