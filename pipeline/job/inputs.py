"""The tables [features] and [actions]."""

import re
from datetime import UTC, datetime
from typing import Any, get_args

from pipeline.job.settings import PASSED_THROUGH, Actions, Features, FieldType, Format, TimeUnit
from pipeline.job.table import Table
from pipeline.job.units import kafka_name, time_zone

MAX_NAME_PARTS = 32

_FIELD_KEYS = ("key", "time", "fields", "items", "item_key", "item_fields", "type", "item", "id")


def read_features(table: Table, *, kafka: bool) -> Features:
    log = _read_log(table, kafka=kafka)
    if "items" not in table:
        table.forbid(["item_key", "item_fields"], "needs items. Name the list of items, or remove this.")
    if log["format"] in PASSED_THROUGH:
        table.forbid(
            ["item_key", "item_fields"],
            "cannot be used with records that pass through. Let items name the feature that lists the ids.",
        )
    if "item_fields" in table and "item_key" not in table:
        table.missing("item_key", '"id", to say which field of an item is its id')
    return Features(
        **log,
        items=field_name(table, "items"),
        item_key=field_name(table, "item_key"),
        item_fields=_read_fields(table.table("item_fields")),
    )


def read_actions(table: Table, features: Features, job_name: str, *, kafka: bool) -> Actions:
    log = _read_log(table, kafka=kafka)
    if kafka and log["topic"] == features.topic:
        table.refuse("topic", "The features have this topic too. Each log needs its own.")
    if kafka and table.flag("route"):
        routed = table.parsed("routed_topic", kafka_name) or f"{job_name}.routed"
        if routed in (log["topic"], features.topic):
            table.fail("routed_topic", f'is "{routed}", which is one of the logs. Name a topic of its own.')
        log |= {"topic": routed, "source_topic": log["topic"]}
    elif kafka:
        table.forbid(["routed_topic"], "needs route = true. Set that, or remove this.")
    if features.items and "item" not in table:
        table.missing("item", '"item_id", to say which of a request\'s items an action is on')
    if not features.items:
        table.forbid(["item"], "needs items under [features]. Name the list of items there, or remove this.")
    return Actions(
        **log,
        type=field_name(table, "type"),
        type_header=table.text("type_header"),
        item=field_name(table, "item"),
        id=field_name(table, "id"),
    )


def field_name(table: Table, key: str) -> str | None:
    name = table.text(key)
    if name is not None:
        _check_name(table, key, name)
    return name


def _check_name(table: Table, key: str, name: str) -> None:
    if not name.strip():
        table.fail('""', "is an empty name. Write the field's name.")
    if name.count(".") >= MAX_NAME_PARTS:
        table.fail(key, f"reaches more than {MAX_NAME_PARTS} levels deep. Log the field nearer to the top.")


def _read_log(table: Table, *, kafka: bool) -> dict[str, Any]:
    record_format: Format = table.choice("format", get_args(Format))
    if record_format == "raw":
        table.forbid(
            _FIELD_KEYS, 'names fields, but format = "raw" has none. Remove it, or change the format.'
        )
    if record_format not in ("avro", "protobuf"):
        table.forbid(["schema"], 'is only for format = "avro" or "protobuf". Set the format, or remove this.')
    if record_format != "protobuf" or "schema" not in table:
        table.forbid(["message"], 'is only for format = "protobuf" with a schema file. Remove it.')
    for name in ("key", "time", "type"):
        if name in table:
            table.forbid([f"{name}_header"], f"and {name} are both set. Keep one.")
    topic = ""
    if kafka:
        topic = table.parsed("topic", kafka_name) or table.missing("topic", f'"{table.name}"')
    schema = table.text("schema")
    return {
        "topic": topic,
        "format": record_format,
        "key": field_name(table, "key"),
        "key_header": table.text("key_header"),
        "schema": table.path(schema) if schema else None,
        "message": table.text("message"),
        "fields": _read_fields(table.table("fields")),
        **_read_time(table),
    }


def _read_time(table: Table) -> dict[str, Any]:
    if "time" not in table and "time_header" not in table:
        table.forbid(
            ["time_unit", "time_format", "timezone"],
            "does not apply to the Kafka timestamp. Set time or time_header, or remove this.",
        )
    if "time_unit" in table:
        table.forbid(["time_format"], "and time_unit are both set. Keep one.")
    table.parsed("timezone", time_zone)
    return {
        "time": field_name(table, "time"),
        "time_header": table.text("time_header"),
        "time_unit": table.choice("time_unit", get_args(TimeUnit)) if "time_unit" in table else None,
        "time_format": table.parsed("time_format", _time_format),
        "timezone": table.parsed("timezone", str),
    }


def _time_format(text: str) -> str:
    sample = datetime(2031, 11, 23, tzinfo=UTC)
    try:
        if datetime.strptime(sample.strftime(text), text).date() == sample.date():
            return text
    except ValueError, re.error:
        pass
    raise ValueError('Write a whole date in the codes of strptime, such as "%d/%m/%Y %H:%M:%S".')


def _read_fields(table: Table) -> dict[str, FieldType]:
    flat = table.flattened()
    for name in flat.values:
        _check_name(flat, name, name)
    return {name: flat.choice(name, get_args(FieldType)) for name in flat.values}
