import io
import json

import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.message_factory import GetMessageClass

from pipeline.job import load_job
from pipeline.records.decoders.descriptors import compile_proto, from_descriptor_set
from tests.jobs.logs import clicks, fifojoin, publish
from tests.pipeline.records.decoders.registry_server import RegistryServer

pytestmark = pytest.mark.xdist_group("kafka")


def init(broker, path, name, *flags):
    topics = ["--features", f"{name}-features", "--actions", f"{name}-actions"]
    return fifojoin("init", path, *topics, *(flags or ["--kafka", broker.address]))


def test_key_and_time_of_the_message_are_taken_and_secrets_stay_out(broker, tmp_path, monkeypatch):
    for side, rows in zip(("features", "actions"), clicks(), strict=True):
        publish(broker, f"init-plain-{side}", rows, key="-request_id")
    settings = dict(broker.secure_settings)
    address, password = settings.pop("bootstrap.servers"), settings["sasl.password"]
    (tmp_path / "client.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    path = tmp_path / "job.toml"

    run = init(broker, path, "init-plain", "--kafka", address, "--kafka-config", tmp_path / "client.conf")

    assert run.status == 0, run.raw
    assert password not in run.raw + path.read_text()
    assert "export KAFKA_SASL_PASSWORD=" in run.text
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", password)
    monkeypatch.setenv("KAFKA_SASL_USERNAME", settings["sasl.username"])
    job = load_job(path)
    assert (job.features.key, job.features.time, job.actions.key, job.actions.time) == (None,) * 4
    assert "100% of actions find their features (100 of 100)" in fifojoin("check", path).text


def test_avro_needs_its_schema_and_a_field_is_preferred_to_the_message_key(broker, tmp_path):
    types = {"request_id": "string", "ts": "long", "user_id": "long", "score": "double"}
    schema = {"type": "record", "name": "R", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    (tmp_path / "r.avsc").write_text(json.dumps(schema))

    def encode(row):
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, row)
        return buffer.getvalue()

    features, actions = clicks()
    publish(broker, "init-avro-features", features, encode=encode)
    publish(broker, "init-avro-actions", actions)
    path = tmp_path / "job.toml"
    assert "--features-schema FILE" in init(broker, path, "init-avro").text
    init(broker, path, "init-avro", "--kafka", broker.address, "--features-schema", tmp_path / "r.avsc")
    log = load_job(path).features
    assert (log.format, log.schema, log.key, log.time) == ("avro", tmp_path / "r.avsc", "request_id", "ts")
    assert log.fields == {"user_id": "string", "score": "float"}
    assert 'Did you mean "init-avro-features"?' in init(broker, tmp_path / "other.toml", "init-avr").text


def test_protobuf_is_recognised_through_the_registry_with_its_nested_fields(broker, tmp_path):
    (tmp_path / "r.proto").write_text(
        'syntax = "proto3"; message Device { string os = 1; } '
        "message R { string request_id = 1; int64 ts = 2; int64 user_id = 3; "
        "double score = 4; Device device = 5; }"
    )
    message = GetMessageClass(
        from_descriptor_set(compile_proto(tmp_path / "r.proto", [tmp_path])).message_types_by_name["R"]
    )
    features, actions = clicks()
    path, context = tmp_path / "job.toml", SerializationContext("init-proto-features", MessageField.VALUE)
    with RegistryServer() as registry, SchemaRegistryClient({"url": registry.url}) as client:
        serialize = ProtobufSerializer(message, client)
        publish(
            broker,
            context.topic,
            features,
            encode=lambda row: serialize(message(**row, device={"os": "ios"}), context),
        )
        publish(broker, "init-proto-actions", actions)
        run = init(broker, path, "init-proto", "--kafka", broker.address, "--schema-registry", registry.url)
        assert run.status == 0, run.raw
        assert "The records have the declared fields and no others." in fifojoin("check", path).text
    log = load_job(path).features
    assert (log.format, log.fields) == (
        "protobuf",
        {"user_id": "string", "score": "float", "device.os": "string"},
    )
