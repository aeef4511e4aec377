from math import inf, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.model import Unusable
from tests.pipeline.records.sample import fields_written, formats_of

FORMATS = formats_of('fields = {n = "int", x = "float", s = "string", "device.os.name" = "string"}')


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *[("n", value, 3) for value in (3, 3.0, "3", " 3.0 ", "0.3e1")],
        *[("n", value, 1) for value in (True, "true", "TRUE")],
        ("n", -1, -1),
        ("n", "9007199254740993", 2**53 + 1),
        ("n", 2**63, -(2**63)),
        ("n", "18446744073709551615", -1),
        *[("x", value, 0.5) for value in (0.5, "0.5", "5e-1")],
        ("x", 2**70, 2.0**70),
        ("x", -(2.0**127), -(2.0**127)),
        ("s", "żółć", "żółć".encode()),
        ("s", "", b""),
        ("s", "NaN", b"NaN"),
        ("s", -7, b"-7"),
    ],
)
def test_a_value_takes_its_declared_type_alone_and_in_a_list(name, value, expected):
    for logged, values in [(value, [expected]), ([value, value], [expected] * 2)]:
        (found,) = fields_written(FORMATS, {name: logged}).values()
        assert found == values
        assert type(found[0]) is type(expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[
            ("n", value)
            for value in (3.5, "3.5", "", "x", 2**64, -(2**63) - 1, nan, inf, "1e999999999", "sNaN", {})
        ],
        *[("x", value) for value in ("cheap", "", "1,5", {"a": 1}, [[1.0]], [None])],
        *[("x", value) for value in (True, False, "true", [0.5, True], [False], [nan, True])],
        *[("s", value) for value in (1.5, True, nan, {"a": 1}, "\ud83d", [None])],
    ],
)
def test_any_other_value_makes_the_record_invalid(name, value):
    for logged in (value, [1, value]):
        with pytest.raises(Unusable, match=f'field "{name}"') as rejection:
            fields_written(FORMATS, {name: logged})
        assert rejection.value.reason == "invalid"


@pytest.mark.parametrize("value", [nan, inf, -inf, "nan", "-Infinity", 1e39, 10**400])
def test_a_float_that_is_not_finite_is_left_out(value):
    assert fields_written(FORMATS, {"x": value, "n": 1}) == {"n": [1]}
    assert fields_written(FORMATS, {"x": [1.0, value, 2.0]}) == {"x": [1.0, 2.0]}


def test_null_and_undeclared_fields_are_left_out_and_empty_lists_stay():
    logged = {"n": None, "x": [], "s": [], "other": [nan, "\ud83d"]}
    assert fields_written(FORMATS, logged) == {"x": [], "s": []}


def test_hashed_and_negative_ids_share_a_list():
    assert fields_written(FORMATS, {"n": [2**64 - 2, 5]}) == {"n": [-2, 5]}
    assert fields_written(FORMATS, {"n": [2**64 - 2, -5]}) == {"n": [-2, -5]}


@pytest.mark.parametrize(
    "logged", [{"device": {"os": {"name": "ios"}}}, {"device.os.name": "ios"}, {"device": {"os.name": "ios"}}]
)
def test_a_dotted_name_finds_a_nested_or_a_flat_field(logged):
    assert fields_written(FORMATS, logged) == {"device.os.name": [b"ios"]}


@pytest.mark.parametrize("device", [None, "phone", 3, [{"os": {"name": "ios"}}], [[1]], {"os": 1.5}])
def test_a_path_through_something_other_than_objects_is_missing(device):
    assert fields_written(FORMATS, {"device": device}) == {}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"", "not JSON"),
        (b'{"n": 1', "not JSON"),
        (b'{"n": 1} {"n": 2}', "not JSON"),
        (b'{"s": "\xff"}', "not JSON"),
        (b'{"n": ' + b"9" * 5000 + b"}", "not JSON"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"a": ' + b"[" * 5_000_000 + b"]" * 5_000_000 + b"}", "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_payload_that_is_no_json_object_is_invalid(value, message):
    with pytest.raises(Unusable, match=message):
        FORMATS.request(value)


def test_nesting_within_the_limit_is_read():
    assert fields_written(FORMATS, b'{"n": 1, "a": ' + b"[" * 499 + b"]" * 499 + b"}") == {"n": [1]}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(-(2**63), 2**63 - 1)),
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False)),
    st.lists(st.text()),
    st.sampled_from([1, 40, 3000]),
)
def test_lists_of_any_size_are_written_exactly(ints, floats, texts, times):
    expected = {"n": ints * times, "x": floats * times, "s": [text.encode() for text in texts] * times}
    assert fields_written(FORMATS, expected | {"s": texts * times}) == expected
