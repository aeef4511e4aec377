import json
import sys
from decimal import Decimal
from io import BytesIO

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from fastavro import schemaless_writer

from pipeline.errors import Failure, UsageError
from pipeline.model import Unusable
from tests.pipeline.records.sample import BY_FIELDS, T, fields_written, formats_of, record


def record_type(name, /, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


DEVICE = record_type("Device", os={"type": "enum", "name": "Os", "symbols": ["IOS", "WEB"]})
SCHEMA = record_type(
    "Request",
    id={"type": "string", "logicalType": "uuid"},
    parent=["null", "Request"],
    ts={"type": "long", "logicalType": "timestamp-millis"},
    device=["null", DEVICE],
    price={"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
    counts={"type": "map", "values": "int"},
    history={"type": "array", "items": "long"},
)
KEY = "123e4567-e89b-12d3-a456-426614174000"
PARENT = {
    "id": KEY,
    "ts": T,
    "device": {"os": "WEB"},
    "price": Decimal("1.25"),
    "counts": {"a": 2},
    "history": [1, 2],
}
LOGGED = PARENT | {"parent": PARENT}
SETTINGS = f"""{BY_FIELDS}format = "avro"
fields = {{ts = "int", "device.os" = "string", price = "float", "counts.a" = "int", history = "int"}}
"""
EXPECTED = {"ts": [T], "device.os": [b"WEB"], "price": [1.25], "counts.a": [2], "history": [1, 2]}


@pytest.fixture
def bare():
    stream = BytesIO()
    schemaless_writer(stream, SCHEMA, LOGGED)
    return stream.getvalue()


def by_file(folder, text):
    (folder / "request.avsc").write_text(text)
    return formats_of(SETTINGS + 'schema = "request.avsc"', folder=folder)


def test_bare_records_are_read_by_a_schema_file(tmp_path, bare):
    formats = by_file(tmp_path, json.dumps(SCHEMA))
    assert formats.identify(record(bare)) == (KEY.encode(), T)
    assert fields_written(formats, bare) == EXPECTED


def test_a_record_that_is_cut_or_too_long_is_invalid(tmp_path, bare):
    formats = by_file(tmp_path, json.dumps(SCHEMA))
    for value in [*(bare[:size] for size in range(len(bare))), bare + b"\0"]:
        with pytest.raises(Unusable, match="not Avro of this schema"):
            formats.request(value)


@pytest.mark.parametrize(
    "text", ["", "{}", '"string"', '{"type": "record"}', json.dumps(record_type("A", a="B"))]
)
def test_a_wrong_schema_file_is_a_usage_error(tmp_path, text):
    with pytest.raises(UsageError, match=r"\[features\] schema .*request\.avsc cannot be used"):
        by_file(tmp_path, text)


def test_a_recursive_record_is_read_only_to_a_limit(tmp_path):
    formats = by_file(tmp_path, json.dumps(record_type("Node", parent=["null", "Node"])))
    assert fields_written(formats, b"\2" * 63 + b"\0") == {}
    with pytest.raises(Unusable, match="RecursionError"):
        formats.request(b"\2" * 200_000 + b"\0")


def test_a_missing_schema_file_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match=r"\[actions\] schema .*a\.avsc: No such file"):
        formats_of(actions='format = "avro"\nschema = "a.avsc"', folder=tmp_path)


@pytest.mark.parametrize(
    ("module", "extra"), [("fastavro", "avro"), ("confluent_kafka.schema_registry", "registry")]
)
def test_a_missing_extra_names_its_install_command(monkeypatch, registry, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "pipeline.records.decoders.avro", raising=False)
    with pytest.raises(Failure, match=rf'pip install "fifojoin\[{extra}\]"'):
        formats_of(SETTINGS, more=registry.settings)


def test_each_version_of_a_schema_is_fetched_once(registry, client, to_topic):
    older = record_type("Request", ts="long", id="long")
    values = [
        AvroSerializer(client, json.dumps(SCHEMA))(LOGGED, to_topic),
        AvroSerializer(client, json.dumps(older))({"ts": T, "id": 5}, to_topic),
    ]
    formats = formats_of(SETTINGS, BY_FIELDS + 'format = "avro"', more=registry.settings)
    registry.fetches = 0
    assert [formats.identify(record(value))[0] for value in values] == [KEY.encode(), b"5"]
    assert [fields_written(formats, value) for value in values] == [EXPECTED, {"ts": [T]}]
    assert registry.fetches == 2
    assert formats.action(record(values[1])).key == b"5"


def test_referenced_schemas_are_followed(registry, client, to_topic):
    client.register_schema("device", Schema(json.dumps(DEVICE), "AVRO"))
    schema = Schema(
        json.dumps(record_type("R", device="Device")), "AVRO", [SchemaReference("Device", "device", 1)]
    )
    value = AvroSerializer(client, schema)({"device": {"os": "IOS"}}, to_topic)
    assert fields_written(formats_of(SETTINGS, more=registry.settings), value) == {"device.os": [b"IOS"]}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"", "no schema id"),
        (b'{"id": 1}', "no schema id"),
        (b"\0\0\0\0\x09", "has no schema 9"),
        (b"\0\xff\0\0\0", "has no schema"),
        (b"\0\0\0\0\x01", "is JSON, not AVRO"),
    ],
)
def test_a_record_without_a_known_avro_schema_is_invalid(registry, value, message):
    registry.register("other", {"schema": "{}", "schemaType": "JSON"})
    with pytest.raises(Unusable, match=message):
        formats_of(SETTINGS, more=registry.settings).identify(record(value))


@pytest.mark.parametrize("status", [401, 404, 500])
def test_a_failing_registry_stops_the_job_and_rejects_nothing(registry, client, to_topic, status):
    value = AvroSerializer(client, json.dumps(SCHEMA))(LOGGED, to_topic)
    formats = formats_of(SETTINGS, more=registry.settings)
    registry.outage = status, {"error_code": status, "message": "No"}
    with pytest.raises(Failure, match=f"did not give schema 1.*{status}"):
        formats.identify(record(value))
    registry.outage = None
    assert formats.identify(record(value))[1] == T


def test_an_unreachable_registry_stops_the_job(registry):
    formats = formats_of(SETTINGS, more=registry.settings.replace("//", "//me:hunter2@"))
    registry.__exit__()
    with pytest.raises(Failure, match="Check that it is up") as failure:
        formats.request(b"\0\0\0\0\x01")
    assert "hunter2" not in str(failure.value)


def test_a_wrong_registry_setting_is_refused_without_its_value(registry):
    with pytest.raises(UsageError, match="Invalid url") as refusal:
        formats_of(SETTINGS, more=registry.settings.replace("http://", "me:hunter2@"))
    assert "hunter2" not in str(refusal.value)
