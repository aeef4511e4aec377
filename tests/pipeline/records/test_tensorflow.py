"""TensorFlow's own readers and parsers, on the bytes that we write without it."""

import pytest

from pipeline.model import Subject, Unusable
from pipeline.records import formats_for, parse_spec
from pipeline.records.tfrecord import frame, read_records
from tests.pipeline.records.sample import CLICKED, ITEMS, JOINED, T, example_of, job_of, parsed, serialized

SLATE = {
    "user": "ü",
    "slate.candidates": [{"id": 1, "price": [0.5] * 200}, {"id": 2, "shop.tags": ["a", ""]}],
}
BOTH = [Subject(b"1", [0], (), weight=4.0), Subject(b"2", [1], ())]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def parse_by_spec(tf, job, example):
    """As a trainer does it, with only the published spec."""
    spec, context, lists = parse_spec(job), {}, {}
    for feature in spec["features"]:
        dtype = {"int": tf.int64, "float": tf.float32, "string": tf.string}[feature["type"]]
        fixed = tf.io.FixedLenSequenceFeature if feature["sequence"] else tf.io.FixedLenFeature
        parser = fixed([], dtype) if feature["scalar"] else tf.io.RaggedFeature(dtype)
        (lists if feature["sequence"] else context)[feature["name"]] = parser
    if spec["format"] == "example":
        tensors = tf.io.parse_example([example], context)
    else:
        found, steps, _ = tf.io.parse_sequence_example([example], context, lists)
        tensors = found | steps
    return {
        name: (tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist())[0]
        for name, tensor in tensors.items()
    }


def test_every_type_of_field_is_parsed(tf):
    job = job_of('fields = {n = "int", x = "float", s = "string", none = "int", gone = "float", one = "int"}')
    logged = {"n": [2**64 - 1, 300] * 9000, "x": [0.25, -2], "s": ["é" * 200, 7], "none": [], "one": -5}
    (example,) = serialized(formats_for(job), logged)
    assert parse_by_spec(tf, job, example) == {
        "n": [-1, 300] * 9000,
        "x": [0.25, -2.0],
        "s": ["é".encode() * 200, b"7"],
        "none": [],
        "gone": [],
        "one": [-5],
        **{name: values[0] for name, values in JOINED.items()},
    }
    assert tf.train.Example.FromString(example).features.feature["none"].WhichOneof("kind") == "int64_list"


def test_examples_of_items_are_parsed(tf):
    job = job_of(ITEMS, 'item = "item"', join='correct_until = "1h"')
    first, second = (parse_by_spec(tf, job, example) for example in serialized(formats_for(job), SLATE, BOTH))
    assert (first["join_item"], first["price"], first["sample_weight"]) == (b"1", [0.5] * 200, 4.0)
    assert (second["user"], second["shop.tags"], second["join_correction"]) == (
        ["ü".encode()],
        [b"a", b""],
        b"",
    )


def test_a_listwise_example_is_parsed(tf):
    job = job_of(ITEMS, 'item = "item"', output="listwise = true")
    (example,) = serialized(formats_for(job), SLATE, BOTH)
    assert parse_by_spec(tf, job, example) == {
        "user": ["ü".encode()],
        "join_key": b"k",
        "join_time_ms": T,
        "join_item": [b"1", b"2"],
        "price": [[0.5] * 200, []],
        "shop.tags": [[], [b"a", b""]],
        "click": [0, 1],
        "sample_weight": [4, 1],
    }


def test_tensorflows_own_records_pass_through(tf):
    age = {"feature": {"age": {"int64_list": {"value": [30]}}}}
    seen = {"feature_list": {"seen": {"feature": [{"float_list": {"value": [0.5]}}]}}}
    for name, message in [
        ("example", tf.train.Example(features=age)),
        ("sequence_example", tf.train.SequenceExample(context=age, feature_lists=seen)),
    ]:
        job = job_of(f'format = "{name}"\nfields = {{age = "int"}}')
        (example,) = serialized(formats_for(job), message.SerializeToString())
        found = parse_by_spec(tf, job, example)
        assert (found["age"], found["click"]) == ([30], 1)
    steps = tf.io.parse_single_sequence_example(
        example, {}, {"seen": tf.io.FixedLenSequenceFeature([], tf.float32)}
    )
    assert steps[1]["seen"].numpy().tolist() == [0.5]


def test_a_damaged_example_is_rejected_or_else_parsed_by_tensorflow(tf):
    job = job_of('format = "example"\nfields = {n = "int", x = "float", s = "string"}')
    formats, value = formats_for(job), example_of(n=[300, 1], x=[0.5], s=[b"ab", b""])
    accepted = []
    for at in range(len(value)):
        for byte in range(256):
            try:
                accepted += serialized(formats, value[:at] + bytes([byte]) + value[at + 1 :])
            except Unusable:
                continue
    types = {"n": tf.int64, "x": tf.float32, "s": tf.string}
    parsers = {name: tf.io.VarLenFeature(dtype) for name, dtype in types.items()}
    found = tf.io.parse_example(accepted, parsers | {"click": tf.io.FixedLenFeature([], tf.int64)})
    assert found["click"].numpy().sum() == len(accepted) > len(value)


def test_tfrecord_files_go_both_ways(tf, tmp_path):
    (pieces,) = formats_for(job_of('format = "raw"')).request(bytes(70_000)).examples(b"k", T, [CLICKED])
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.write_bytes(b"".join(frame(pieces) + frame([])))
    records = list(tf.data.TFRecordDataset(str(ours)).as_numpy_iterator())
    assert [parsed(example) for example in records] == [JOINED | {"raw": [bytes(70_000)]}, {}]
    with tf.io.TFRecordWriter(str(theirs)) as writer:
        for example in records:
            writer.write(example)
    with theirs.open("rb") as file:
        assert list(read_records(file)) == records
