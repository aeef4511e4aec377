"""Protobuf records: bare ones by a schema file, or framed ones by a schema registry.

After the registry's frame comes the message's place in its file: a count, then that many indexes, each a
zigzag varint. A count of 0 stands for the first message.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.json_format import Error as JsonError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from pipeline.job import Job, Log
from pipeline.model import Unusable
from pipeline.records.decoders.descriptors import compile_proto, from_descriptor_set, from_registry
from pipeline.records.decoders.registry import FRAME_BYTES, Registry
from pipeline.records.decoders.schemas import read_schema_file, schema_error
from pipeline.records.fields import Decoded, Decoder, DecoderFactory, Shape

_Convert = Callable[[Any], Any]


def protobuf_decoders(job: Job, log: Log) -> DecoderFactory:
    if log.schema:
        message = _message_in_file(job, log)
        return lambda shape, whole: _decoder(message, shape)

    registry = Registry(job, log, from_registry)

    def framed(shape: Shape, whole: bool) -> Decoder:
        decoder_of = cache(lambda message: _decoder(message, shape))

        def decode(value: bytes) -> Decoded:
            message, start = _framed_message(registry.schema_of(value), value)
            return decoder_of(message)(value[start:])

        return decode

    return framed


def _message_in_file(job: Job, log: Log) -> Any:
    assert log.schema
    contents = read_schema_file(job, log)
    try:
        if log.schema.suffix == ".proto":
            contents = compile_proto(log.schema, [log.schema.parent, job.path.parent])
        file = from_descriptor_set(contents)
    except ValueError as error:
        raise schema_error(job, log, "schema", f"{log.schema} cannot be used: {error}.") from None
    messages = list(file.message_types_by_name.values())
    if not log.message and len(messages) == 1:
        return messages[0]
    for name in [f"{file.package}.{log.message}", log.message] if log.message else []:
        try:
            return file.pool.FindMessageTypeByName(name)
        except KeyError:
            continue
    choices = ", ".join(message.full_name for message in messages)
    raise schema_error(
        job, log, "message", f"must name the record's message. {log.schema.name} has: {choices}."
    )


def _framed_message(file: Any, value: bytes) -> tuple[Any, int]:
    """The message's descriptor, and where its bytes start."""
    try:
        count, start = _read_index(value, FRAME_BYTES)
        index, start = _read_index(value, start) if count else (0, start)
        message = _top_level_messages(file)[index]
        for _ in range(count - 1):
            index, start = _read_index(value, start)
            message = message.nested_types[index]
    except IndexError:
        raise Unusable("the record does not name one of its schema's messages") from None
    return message, start


@cache
def _top_level_messages(file: Any) -> list[Any]:
    return list(file.message_types_by_name.values())


def _read_index(value: bytes, start: int) -> tuple[int, int]:
    zigzag = 0
    for size, byte in enumerate(value[start : start + 4]):
        zigzag |= (byte & 0x7F) << 7 * size
        if byte < 0x80 and zigzag % 2 == 0:
            return zigzag // 2, start + size + 1
    raise IndexError


def _decoder(message: Any, shape: Shape) -> Decoder:
    parse: Any = GetMessageClass(message).FromString
    convert = _message_converter(message, shape)

    def decode(value: bytes) -> Decoded:
        try:
            return convert(parse(value))  # type: ignore[no-any-return]
        except DecodeError, JsonError, ValueError:
            raise Unusable(f"not a Protobuf {message.full_name}, or cut short") from None

    return decode


def _message_converter(descriptor: Any, shape: Shape) -> _Convert:
    # Timestamp becomes a date, Struct an object, and Int64Value and its like their value.
    if descriptor.full_name.startswith("google.protobuf."):
        is_wrapper = descriptor.file.name.endswith("wrappers.proto")
        return (lambda wrapper: wrapper.value) if is_wrapper else MessageToDict
    wanted = [
        (field.name, field.has_presence, _field_converter(field, shape.parts[field.name]))
        for field in descriptor.fields
        if field.name in shape.parts
    ]

    def convert(message: Any) -> Decoded:
        record = {}
        for name, may_be_unset, convert_field in wanted:
            if not may_be_unset or message.HasField(name):
                value = getattr(message, name)
                record[name] = convert_field(value) if convert_field else value
        return record

    return convert


def _field_converter(field: Any, shape: Shape) -> _Convert | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return _map_converter(field.message_type, shape)
    convert = _value_converter(field, shape)
    if not field.is_repeated:
        return convert
    return (lambda values: list(map(convert, values))) if convert else (lambda values: values[:])


def _map_converter(entry: Any, shape: Shape) -> _Convert:
    key, value = entry.fields
    has_text_keys = key.type == key.TYPE_STRING
    converters = {name: _value_converter(value, part) or _same for name, part in shape.parts.items()}

    def convert(entries: Any) -> Decoded:
        if not has_text_keys:
            entries = {str(number): entries[number] for number in entries}
        return {
            name: convert_value(entries[name])
            for name, convert_value in converters.items()
            if name in entries
        }

    return convert


def _value_converter(field: Any, shape: Shape) -> _Convert | None:
    if field.message_type:
        return _message_converter(field.message_type, shape)
    if field.enum_type and shape.use not in ("int", "float"):
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    return None


def _same(value: Any) -> Any:
    return value
