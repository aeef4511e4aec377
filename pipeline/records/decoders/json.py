"""JSON records. Fields that the job does not name are skipped, not built."""

import json
import re
from typing import Any, TypedDict

import msgspec

from pipeline.model import Unusable
from pipeline.records.fields import Decoded, Decoder, Shape, lookup

_END_BYTES = 512
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_MEMBER = rb'\s*+%s\s*+:\s*+(?:%s|[-+.\w]++|\{(?:%s|[^"{}\[\\]++)*+\})\s*+' % (_STRING, _STRING, _STRING)
_FIRST_MEMBERS = re.compile(rb"\s*+\{%s(?:,%s)*(?=,)" % (_MEMBER, _MEMBER))
_LAST_MEMBERS = re.compile(rb",(%s(?:,%s)*+\})\s*+\Z" % (_MEMBER, _MEMBER))


def json_decoder(shape: Shape, whole: bool) -> Decoder:
    decode_strictly = msgspec.json.Decoder(_object_type(shape)).decode

    def decode(value: bytes) -> Decoded:
        try:
            return decode_strictly(value)  # type: ignore[no-any-return]
        except ValueError, RecursionError:
            return _decode_as_python_writes(value)

    if whole:
        return decode
    names = [name for name, part in shape.parts.items() if part.use]

    def decode_ends(value: bytes) -> Decoded:
        if len(value) > 4 * _END_BYTES and (ends := _ends_of(value, names, decode)):
            return ends
        return decode(value)

    return decode_ends


def _ends_of(value: bytes, names: list[str], decode: Decoder) -> Decoded | None:
    """The short members at the ends of an object, if `names` are among them. Loggers put ids there."""
    if not value[-_END_BYTES:].rstrip().endswith(b"}"):
        return None
    found: Decoded = {}
    if first := _FIRST_MEMBERS.match(value, 0, _END_BYTES):
        found = decode(first[0] + b"}")
        if all(lookup(found, name) is not None for name in names):
            return found
    # Quotes pair up the same way from either end, so what matches here is at the top level.
    if last := _LAST_MEMBERS.search(value, len(value) - _END_BYTES):
        found |= decode(b"{" + last[1])
        if all(lookup(found, name) is not None for name in names):
            return found
    return None


def _decode_as_python_writes(value: bytes) -> Decoded:
    """Takes the NaN and Infinity that the standard forbids."""
    try:
        record = json.loads(value)
    except ValueError as error:
        raise Unusable(f"not JSON: {error}") from None
    except RecursionError:
        raise Unusable("the JSON is nested too deeply") from None
    if type(record) is not dict:
        raise Unusable("the record is not a JSON object")
    return record


def _object_type(shape: Shape) -> Any:
    members = {name: _value_type(part) for name, part in shape.parts.items()}
    return TypedDict("Wanted", members, total=False)  # type: ignore[operator]


def _value_type(shape: Shape) -> Any:
    if not shape.parts:
        return msgspec.Raw if shape.is_deferred else Any
    element = _object_type(shape) | str | int | float | bool | None
    return element | list[element]  # type: ignore[valid-type]
