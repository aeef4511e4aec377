import pytest

from jobs.init.columns import Column
from jobs.init.fields import typed
from pipeline.job import load_job
from pipeline.records.messages import SequenceExample
from pipeline.records.tfrecord import frame
from tests.jobs.logs import clicks, fifojoin, files, save


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("age", [1, 2], "int"),
        ("age", ["1", "-2"], "int"),
        ("age", [1, 2.5], "float"),
        ("age", ["1", "2.5e-3"], "float"),
        ("age", [1, float("nan")], "float"),
        ("price", [10, 20], "float"),
        ("flag", [True, False], "int"),
        ("flag", ["TRUE", "false"], "int"),
        ("history", [[1, 2], [], 3], "int"),
        ("vector", [[1, 0.5], [0, 0]], "float"),
        ("area", ["02134", "10001"], "string"),
        ("user_id", [1, 2], "string"),
        ("userId", [16777217.0, 3.0], "int"),
        ("shop", [2.0**24 + 1, 3.0], "int"),
        ("shop", [2**64 - 1, 3], "int"),
        ("shop", [2**64, 3], "string"),
        ("size", [1, "XL", 3], "string"),
        ("shop_id", [2.0**24 + 1, float("nan")], None),
        ("height", [1.5, 2.5, "tall"], None),
        ("height", [1, {"cm": 3}], None),
        ("matrix", [[[1, 2]], [[3]]], None),
        ("tags", [[], []], None),
    ],
)
def test_type_takes_every_value_and_keeps_ids_exact(name, values, expected):
    assert typed(Column(name, values=dict(enumerate(values)))).type == expected


def test_one_odd_value_in_thousands_does_not_cost_the_field():
    field = typed(Column("height", values=dict(enumerate([1.5, 2.5] * 1000 + ["tall"]))))
    assert (field.type, field.note) == ("float", "1 sampled record would be rejected, as for 'tall'")


def test_cells_are_typed_as_a_backfill_reads_them(proposed):
    features, actions = clicks()
    for n, row in enumerate(features):
        row |= {
            "score": f"{n},5",
            "age": n if n % 2 else "NA",
            "tags": ["a", "b"],
            "os": "NA" if n else "ios",
        }
    fields = proposed(features, actions, suffix=".csv", separator=";").features.fields
    assert fields == {"user_id": "string", "score": "float", "age": "int", "tags": "string", "os": "string"}


def test_what_would_leak_or_break_is_left_out_with_the_reason(proposed):
    features, actions = clicks()
    for n, row in enumerate(features):
        row |= {
            "stay": 0 if n % 4 else n + 1,
            "purchased": n % 7 == 0,
            "user": {"email": f"{n % 9}@example.org"},
        }
        row |= {
            "trace": f"t{n}",
            "join_key": 1,
            "ads": [{"x": 1}],
            "counts": {f"k{n}": 1},
            "clicks_7d": n % 5,
        }
    job = proposed(features, actions)
    assert set(job.features.fields) == {"user_id", "score", "clicks_7d"}
    reasons = {
        line.split()[1]: line.partition("left out: ")[2]
        for line in job.path.read_text().splitlines()
        if "left out" in line
    }
    assert reasons["stay"].startswith('gives away the label "click"')
    assert set(reasons) == {"stay", "purchased", '"user.email"', "trace", "join_key", "ads", "counts"}


def test_odd_names_stay_text(proposed, tmp_path):
    names = ['say "hi"', "a.b", "two\nlines", "back\\slash", "${HOME}", "[x] # y", "名前", "\x1b[31m", "\x7f"]
    key, kind = 'id"\n[store]\n${HOME}', 'buy"\n${HOME:-x}'
    features, actions = clicks()
    features = [
        {key: row["request_id"], "ts": row["ts"], "": 1, "\0": 1} | dict.fromkeys(names, 1)
        for row in features
    ]
    actions = [row | {"event": kind} for row in actions]
    job = proposed(features, actions)
    assert (job.features.key, list(job.features.fields), job.action_types) == (key, names, (kind.casefold(),))
    assert fifojoin("backfill", job.path, *files(tmp_path, features, actions)).status == 0
    run = fifojoin("inspect", tmp_path / "out")
    assert "100 25% 25%" in run.text
    assert "\x1b" not in run.raw


def test_examples_pass_through_with_their_own_types(tmp_path):
    features, actions = clicks()
    with (tmp_path / "features.tfrecord").open("wb") as file:
        for row in features:
            example = SequenceExample()
            values = example.context.feature
            values["rid"].bytes_list.value.append(row["request_id"].encode())
            values["ts"].int64_list.value.append(row["ts"])
            values["user_id"].int64_list.value.append(row["user_id"])
            values["click"].float_list.value.extend([row["score"], 1])
            file.writelines(frame([example.SerializeToString()]))
    flags = ["--features", tmp_path / "features.tfrecord", "--actions", save(tmp_path / "a.jsonl", actions)]
    assert fifojoin("init", tmp_path / "job.toml", *flags).status == 0
    job = load_job(tmp_path / "job.toml", kafka=False)
    assert (job.features.format, job.features.key) == ("example", "rid")
    assert job.features.fields == {"user_id": "int", "click": "float"}
    assert [label.name for label in job.labels] == ["click_label"]
