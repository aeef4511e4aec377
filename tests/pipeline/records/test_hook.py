import math
import sys
from textwrap import dedent, indent

import pytest

from pipeline.errors import UsageError
from pipeline.model import Subject, Unusable
from tests.pipeline.records.sample import ITEMS, JOINED, T, example_of, formats_of, payload, written

FIELDS = 'fields = {user = "string", age = "int", score = "float"}'
SLATE = {"user": "u", "slate.candidates": [{"id": 1, "price": 0.5}, {"id": 2, "price": 1.5}]}
BOTH = [Subject(b"1", [0], ()), Subject(b"2", [1], ())]


@pytest.fixture
def hooked(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def build(body, features=FIELDS, actions="", output="", name="job_hooks:change"):
        body = indent(dedent(body) + "\nreturn example", "    ")
        source = f"import array\nseen = []\ndef change(example):\n{body}"
        (tmp_path / "job_hooks.py").write_text(source)
        return formats_of(features, actions, output=f'transform = "{name}"\n{output}', folder=tmp_path)

    yield build
    sys.modules.pop("job_hooks", None)


def test_a_hook_sees_only_the_examples_being_written(hooked):
    request = hooked("seen.append(example)", ITEMS, 'item = "item"').request(payload(SLATE))
    assert sys.modules["job_hooks"].seen == []
    request.examples(b"k", T, BOTH[1:])
    joined = {"join_key": "k", "join_time_ms": T, "join_item": "2", "click": 1, "sample_weight": 1.0}
    assert sys.modules["job_hooks"].seen == [joined | {"user": ["u"], "price": [1.5]}]


def test_a_hook_changes_adds_and_removes_features(hooked):
    formats = hooked("""
        del example["user"]
        example["age"].append(1.0)
        example.update(score=2, sample_weight=3, tags=("a", b"b"), ratio=array.array("d", [0.5]), none=None)
    """)
    (example,) = written(formats, {"user": "u", "age": 30})
    added = {"score": [2.0], "sample_weight": [3.0], "tags": [b"a", b"b"], "ratio": [0.5]}
    assert example == JOINED | {"age": [30, 1]} | added
    assert [type(example[name][-1]) for name in ("age", "score", "sample_weight")] == [int, float, float]


def test_a_hook_drops_one_example_and_its_changes_reach_no_other(hooked):
    body = 'example["user"].append(example["join_item"])\nif not example["click"]: return None'
    dropped, kept = written(hooked(body, ITEMS, 'item = "item"'), SLATE, BOTH)
    assert dropped is None
    assert kept["user"] == [b"u", b"2"]


def test_what_a_hook_leaves_alone_passes_unchanged(hooked):
    formats = hooked('example["blob"][0] += b"!"', 'format = "example"')
    (example,) = written(formats, example_of(blob=[b"\xff"], scores=[math.nan, 1.0]))
    assert example["blob"] == [b"\xff!"]
    assert math.isnan(example["scores"][0])


def test_a_hook_changes_the_steps_of_a_listwise_example(hooked):
    body = 'example["click"].reverse()\nexample["price"][0].append(2)\nexample["rank"] = [[1], [2]]'
    (example,) = written(hooked(body, ITEMS, 'item = "item"', "listwise = true"), SLATE, BOTH)
    assert (example["click"], example["price"], example["rank"]) == (
        [[1], [0]],
        [[0.5, 2], [1.5]],
        [[1], [2]],
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('example["nothing"]', r"job_hooks:change raised KeyError\('nothing'\)"),
        ("return True", "neither a dict nor None"),
        ('del example["click"]', '"click" is gone'),
        ('example["click"] = [1, 1]', "not exactly one int"),
        ('example["sample_weight"] = float("nan")', "not exactly one float"),
        ('example["age"] = "old"', "feature 'age': 'old' is not a number"),
        ('example["new"] = {"a": 1}', "feature 'new'"),
        ("example[3] = 1", "its name is not text"),
    ],
)
def test_a_fault_in_the_hook_rejects_the_record(hooked, body, message):
    with pytest.raises(Unusable, match=message):
        written(hooked(body), {})


@pytest.mark.parametrize(
    ("body", "name", "message"),
    [
        ("pass", "no_such_hooks:change", "cannot be imported: ModuleNotFoundError"),
        ("oops(", "job_hooks:change", "cannot be imported: SyntaxError"),
        ("pass", "job_hooks:other", "has no function other"),
    ],
)
def test_a_hook_that_cannot_be_loaded_stops_the_job_at_once(hooked, body, name, message):
    with pytest.raises(UsageError, match=message):
        hooked(body, name=name)
