import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf.message_factory import GetMessageClass

from pipeline.errors import UsageError
from pipeline.model import Subject, Unusable
from pipeline.records.decoders.descriptors import compile_proto, from_descriptor_set
from tests.pipeline.records.sample import BY_FIELDS, JOINED, T, formats_of, record, written

ITEM = 'syntax = "proto3"; package shop; message Item { uint64 id = 1; optional float price = 2; }'
LOGS = """
syntax = "proto3";
package logs;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "item.proto";
enum Kind { VIEW = 0; CLICK = 1; }
message Request {
  message Event { string id = 1; int64 ts = 2; Kind kind = 3; }
  string id = 1;
  google.protobuf.Timestamp ts = 2;
  repeated shop.Item items = 3;
  repeated float embedding = 4;
  map<string, double> scores = 5;
  map<int32, string> slots = 6;
  int32 zero = 7;
  google.protobuf.Int64Value age = 8;
  google.protobuf.Int64Value unset = 9;
  Kind kind = 10;
  Kind code = 11;
}
message Visit { string id = 1; int64 ts = 2; Kind kind = 3; }
"""
FEATURES = f"""{BY_FIELDS}format = "protobuf"
items = "items"
item_key = "id"
item_fields = {{price = "float"}}
fields.embedding = "float"
fields.scores.a = "float"
fields.scores.b = "float"
fields.slots.7 = "string"
fields.zero = "int"
fields.age = "int"
fields.unset = "int"
fields.kind = "string"
fields.code = "int"
"""
ACTIONS = BY_FIELDS + 'format = "protobuf"\ntype = "kind"\n'
CLICKS = '[labels.click]\non = "click"'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schemas")
    (folder / "item.proto").write_text(ITEM)
    (folder / "logs.proto").write_text(LOGS)
    (folder / "logs.desc").write_bytes(compile_proto(folder / "logs.proto", [folder]))
    return folder


@pytest.fixture(scope="module")
def message(folder):
    pool = from_descriptor_set((folder / "logs.desc").read_bytes()).pool
    return lambda name, **fields: GetMessageClass(pool.FindMessageTypeByName(f"logs.{name}"))(**fields)


@pytest.fixture
def logged(message):
    return message(
        "Request",
        id="k",
        ts={"seconds": T // 1000, "nanos": 5_999_999},
        embedding=[0.5, 1.5],
        items=[{"id": 2**63, "price": 0.25}, {"id": 4}],
        scores={"a": 2.0},
        slots={7: "x"},
        age={"value": 30},
        kind="CLICK",
        code="CLICK",
    )


def assert_read(formats, value):
    shared = JOINED | {
        "embedding": [0.5, 1.5],
        "scores.a": [2.0],
        "slots.7": [b"x"],
        "zero": [0],
        "age": [30],
    }
    shared |= {"kind": [b"CLICK"], "code": [1]}
    assert formats.identify(record(value)) == (b"k", T + 5)
    assert written(formats, value, [Subject(item, [1], ()) for item in formats.request(value).items]) == [
        shared | {"join_item": [b"9223372036854775808"], "price": [0.25]},
        shared | {"join_item": [b"4"]},
    ]


@pytest.mark.parametrize(("schema", "name"), [("logs.proto", "Request"), ("logs.desc", "logs.Request")])
def test_bare_records_are_read_by_a_schema_file(folder, logged, schema, name):
    formats = formats_of(f'{FEATURES}schema = "{schema}"\nmessage = "{name}"', 'item = "i"', folder=folder)
    assert_read(formats, logged.SerializeToString())
    with pytest.raises(Unusable, match=r"not a Protobuf logs\.Request"):
        formats.request(logged.SerializeToString()[:-1])


def test_framed_records_are_read_by_the_registry_with_their_imports(registry, client, to_topic, logged):
    value = ProtobufSerializer(type(logged), client)(logged, to_topic)
    assert_read(formats_of(FEATURES, 'item = "i"', more=registry.settings), value)


@pytest.mark.parametrize("name", ["Visit", "Request.Event"])
def test_a_frame_names_any_message_of_its_schema(registry, client, to_topic, message, name):
    click = message(name, id="a", ts=T, kind="CLICK")
    value = ProtobufSerializer(type(click), client)(click, to_topic)
    formats = formats_of(actions=ACTIONS, labels=CLICKS, more=registry.settings)
    action = formats.action(record(value))
    assert (action.key, action.time_ms, action.type) == (b"a", T, 0)
    for indexes in (b"", b"\x02\x08", b"\x02\x01", b"\xff" * 9):
        with pytest.raises(Unusable, match="does not name one of its schema's messages"):
            formats.action(record(value[:5] + indexes))


@pytest.mark.parametrize("setting", ["", 'message = "Nothing"'])
def test_a_file_of_several_messages_needs_one_named(folder, setting):
    with pytest.raises(UsageError, match=r"\[actions\] message .* has: logs.Request, logs.Visit"):
        formats_of(actions=f'{ACTIONS}schema = "logs.desc"\n{setting}', labels=CLICKS, folder=folder)


@pytest.mark.parametrize(
    ("name", "problem"), [("bad.proto", r"bad\.proto:1:\d+: Expected"), ("bad.desc", "neither")]
)
def test_a_wrong_schema_file_is_a_usage_error(tmp_path, name, problem):
    (tmp_path / name).write_text("message {")
    with pytest.raises(UsageError, match=problem):
        formats_of(f'format = "protobuf"\nschema = "{name}"', folder=tmp_path)
