import json

import pytest

from pipeline.model import Subject, Unusable
from pipeline.records import parse_spec
from pipeline.records.limits import MAX_ITEMS
from tests.pipeline.records.sample import (
    CLICKED,
    ITEMS,
    JOINED,
    T,
    example_of,
    formats_of,
    job_of,
    payload,
    record,
    written,
)

SLATES = formats_of(ITEMS, 'item = "item"')
CANDIDATES = [
    {"id": 1, "price": 0.5},
    {"id": "b", "shop": {"tags": ["x", "y"]}},
    {"id": "1", "price": 9},
    {"id": 3},
]
SLATE = {"user": "u", "slate": {"candidates": CANDIDATES}}
PASSED = formats_of('format = "example"\nfields = {age = "int"}')


def test_labels_weight_and_correction_are_added():
    labels = '[labels]\nclick = {}\nn = {aggregate = "count"}\ntotal = {aggregate = "sum", field = "x"}'
    formats = formats_of(join='correct_until = "1h"', labels=labels)
    subjects = [
        Subject(b"", [0, 0, 0], (), weight=4.0),
        Subject(b"", [1.0, 5000.0, 1e39], (), correction="click"),
    ]
    negative, correction = written(formats, {}, subjects)
    assert negative == JOINED | {
        "click": [0],
        "n": [0],
        "total": [0],
        "sample_weight": [4],
        "join_correction": [b""],
    }
    assert correction == JOINED | {"n": [5000], "total": [2.0**128 - 2.0**104], "join_correction": [b"click"]}
    assert [type(negative[name][0]) for name in ("click", "n", "total")] == [int, int, float]


def test_a_raw_record_becomes_one_feature():
    assert written(formats_of('format = "raw"'), b"\xff" * 300) == [JOINED | {"raw": [b"\xff" * 300]}]


def test_each_distinct_item_gets_the_shared_fields_and_its_own():
    assert SLATES.request(payload(SLATE)).items == [b"1", b"b", b"3"]
    assert written(SLATES, SLATE, [Subject(b"b", [1], ()), Subject(b"1", [1], ())]) == [
        JOINED | {"user": [b"u"], "join_item": [b"b"], "shop.tags": [b"x", b"y"]},
        JOINED | {"user": [b"u"], "join_item": [b"1"], "price": [0.5]},
    ]


def test_shared_fields_are_encoded_once_for_all_items():
    request = SLATES.request(payload(SLATE))
    first, second, _ = request.examples(b"k", T, [Subject(item, [0], ()) for item in request.items])
    assert first[-2] is second[-2]
    assert b"user" in first[-2]


def test_items_may_be_plain_ids_or_absent():
    formats = formats_of('items = "ids"', 'item = "item"')
    assert formats.request(payload({"ids": [7, "a", "7"]})).items == [b"7", b"a"]
    assert formats.request(payload({"ids": []})).items == formats.request(b"{}").items == []
    with pytest.raises(Unusable, match="set item_key"):
        formats.request(payload({"ids": [{"id": 1}]}))


@pytest.mark.parametrize(
    ("candidates", "message", "reason"),
    [
        ([{"id": 1}, {"price": 1}], 'id field "id" is missing', "invalid"),
        ([{"id": 1}, {"id": 1, "price": "cheap"}], 'item field "price"', "invalid"),
        ([{"id": 1, "price": [[1]]}], 'item field "price"', "invalid"),
        ([1, 2], "remove item_key", "invalid"),
        ("abc", "is not a list", "invalid"),
        ([{"id": "x" * 1025}], "the limit is 1,024", "too_large"),
        ([{"id": 1}] * (MAX_ITEMS + 1), "the limit is 100,000", "too_large"),
    ],
)
def test_one_bad_item_rejects_the_request(candidates, message, reason):
    with pytest.raises(Unusable, match=message) as rejection:
        SLATES.request(payload({"slate.candidates": candidates}))
    assert rejection.value.reason == reason


def test_an_example_passes_through_uncopied():
    value = example_of(age=[30], scores=[0.5, float("inf")])
    assert PASSED.request(value).examples(b"k", T, [CLICKED])[0][0] is value
    assert written(PASSED, value) == [JOINED | {"age": [30], "scores": [0.5, float("inf")]}]


def test_examples_laid_end_to_end_pass_as_their_merge():
    value = example_of(age=[30], n=[1]) + example_of(n=[2])
    assert written(PASSED, value) == [JOINED | {"age": [30], "n": [2]}]


def test_an_example_cut_anywhere_is_invalid():
    value = example_of(age=[30], history=[2**40] * 20, name=[b"abc"])
    for size in range(1, len(value)):
        with pytest.raises(Unusable, match="cut short"):
            PASSED.request(value[:size])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (example_of(click=[1]), 'has a feature "click"'),
        (example_of(join_key=[b"k"]), 'has a feature "join_key"'),
        (example_of(age=[0.5]), "declared as int, but holds float"),
        (example_of(steps=[[1]]), 'set format = "sequence_example"'),
        (example_of(n=[1, 1])[:-1] + b"\x81", "not a serialized Example"),
        (b"\x18\x01", "not a serialized Example"),
        (b'{"age": 30}', "not a serialized Example"),
    ],
)
def test_an_example_that_would_break_a_trainer_is_invalid(value, message):
    with pytest.raises(Unusable, match=message):
        PASSED.request(value)


def test_a_sequence_example_gets_its_labels_in_the_context():
    formats = formats_of('format = "sequence_example"')
    assert written(formats, example_of(age=[3], seen=[[1, 2], [3]])) == [
        JOINED | {"age": [3], "seen": [[1, 2], [3]]}
    ]
    with pytest.raises(Unusable, match='has a feature "click"'):
        formats.request(example_of(click=[[1]]))


def test_a_passed_example_may_list_items():
    formats = formats_of('format = "example"\nitems = "ids"', 'item = "item"')
    value = example_of(ids=[7, 8, 7])
    assert formats.request(value).items == [b"7", b"8"]
    assert written(formats, value, [Subject(b"8", [1], ())]) == [
        JOINED | {"ids": [7, 8, 7], "join_item": [b"8"]}
    ]


def test_a_listwise_example_has_a_step_for_each_subject_in_the_requests_order():
    formats = formats_of(ITEMS, 'item = "item"\nfields = {position = "int"}', output="listwise = true")
    shown = formats.action(record({"item": "b", "position": 2})).fields
    assert written(formats, SLATE, [Subject(b"b", [1], shown), Subject(b"1", [0], (), weight=2.0)]) == [
        {
            "user": [b"u"],
            "join_key": [b"k"],
            "join_time_ms": [T],
            "join_item": [[b"1"], [b"b"]],
            "price": [[0.5], []],
            "shop.tags": [[], [b"x", b"y"]],
            "position": [[], [2]],
            "click": [[0], [1]],
            "sample_weight": [[2.0], [1.0]],
        }
    ]
    assert written(formats, SLATE, []) == []


def test_listwise_labels_stay_in_step_with_a_passed_records_own_lists():
    formats = formats_of(
        'format = "sequence_example"\nitems = "ids"', 'item = "item"', output="listwise = true"
    )
    value = example_of(ids=[[7], [8], [8]], price=[[0.5], [1.5], [2.5]])
    (example,) = written(formats, value, [Subject(b"8", [1], ())])
    assert example["price"] == [[0.5], [1.5], [2.5]]
    assert (example["click"], example["sample_weight"]) == ([[0], [1], [0]], [[0], [1], [0]])


def test_the_parse_spec_is_json_that_gives_each_features_role():
    spec = parse_spec(job_of(ITEMS, 'item = "item"', output="listwise = true"))
    assert json.loads(json.dumps(spec)) == spec
    assert (spec["version"], spec["format"], spec["complete"]) == (1, "sequence_example", True)
    assert [tuple(feature.values()) for feature in spec["features"]] == [
        ("user", "string", "field", False, False, None, "request"),
        ("price", "float", "field", False, True, None, "item"),
        ("shop.tags", "string", "field", False, True, None, "item"),
        ("click", "int", "label", True, True, "any", None),
        ("join_key", "string", "join", True, False, None, None),
        ("join_time_ms", "int", "join", True, False, None, None),
        ("sample_weight", "float", "weight", True, True, None, None),
        ("join_item", "string", "join", True, True, None, None),
    ]
    assert not parse_spec(job_of('format = "example"'))["complete"]
