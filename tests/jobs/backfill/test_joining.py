import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jobs.backfill import program, staging
from pipeline.errors import Failure, UsageError
from pipeline.records import formats_for, tfrecord
from tests.jobs.backfill.project import HOUR, T, click, request
from tests.pipeline.records.sample import example_of


def saved(kind, rows):
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO())
        return buffer.getvalue()
    if kind == "tfrecord":
        listed = (
            {k: v if type(v) is list else [v.encode() if type(v) is str else v] for k, v in row.items()}
            for row in rows
        )
        return b"".join(piece for row in listed for piece in tfrecord.frame([example_of(**row)]))
    if kind in ("csv", "tsv"):
        writer = csv.writer(text := io.StringIO(), delimiter="," if kind == "csv" else "\t")
        writer.writerows([rows[0], *(row.values() for row in rows)])
        return text.getvalue().encode()
    return (json.dumps(rows) if kind == "json" else "\n".join(map(json.dumps, rows))).encode()


@pytest.mark.parametrize("packed", ["", ".gz"])
@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "tsv", "parquet", "tfrecord"])
def test_every_type_of_file_gives_the_same_examples(project, kind, packed):
    for side, rows in (("f", [request("a"), request("b")]), ("a", [click("a")])):
        data = saved(kind, rows)
        (project.folder / f"{side}.{kind}{packed}").write_bytes(gzip.compress(data) if packed else data)
    project.backfill(f"f.{kind}{packed}", f"a.{kind}{packed}")
    passed = {"id": [b"a"], "ts": [T]} if kind == "tfrecord" else {}
    assert project.labels() == [("a", 1), ("b", 0)]
    assert project.examples()[0] == passed | {
        "user": [b"user of a"],
        "price": [1.5],
        "history": [1, 2],
        "click": [1],
        "join_key": [b"a"],
        "join_time_ms": [T],
        "sample_weight": [1.0],
    }


@pytest.mark.parametrize("emit", ["on_close", "on_action"])
def test_shuffled_rows_of_a_year_are_all_joined_into_one_marked_file_a_folder(project, monkeypatch, emit):
    monkeypatch.setattr(staging, "HELD_BYTES", 50_000)
    dice = random.Random(1)
    hours = dice.sample(range(365 * 24), 280)
    times = {f"r{number}": T + dice.choice(hours) * HOUR for number in range(3000)}
    clicks = [click(key, times[key] + 1000) for key in dice.sample(list(times), 2000)]
    project.job(join=f'emit = "{emit}"', output='compression = "gzip"')
    project.write("features.jsonl", [request(key, time_ms) for key, time_ms in times.items()])
    project.write("actions.jsonl", clicks)
    project.backfill()
    clicked = {action["id"] for action in clicks}
    written = clicked if emit == "on_action" else times
    assert project.labels() == sorted((key, int(key in clicked)) for key in written)
    assert project.rejects() == []
    assert len(project.files()) == len({times[key] for key in written})
    assert [path.parent for path in project.files("**/_SUCCESS")] == [path.parent for path in project.files()]


def test_a_large_folder_gets_several_files_that_the_commit_counts(project, monkeypatch):
    monkeypatch.setattr(staging, "FILE_BYTES", 20_000)
    monkeypatch.setattr(staging, "HELD_BYTES", 7_000)
    project.write("features.jsonl", [request(f"r{number}") for number in range(500)])
    project.write("actions.jsonl", [click("r7")])
    entry = project.backfill()
    assert project.labels() == sorted((f"r{number}", int(number == 7)) for number in range(500))
    assert [(project.out / file.path, file.size_bytes) for file in entry.files] == [
        (path, path.stat().st_size) for path in project.files()
    ]
    assert len(entry.files) > 3


def test_first_means_first_in_the_order_of_the_arguments(project):
    project.write("b.jsonl", [request("a", T + 5000, user="first")])
    project.write("a.csv", f"id,ts,user,price,history\na,{T},second,1,[]\n")
    entry = project.backfill("b.jsonl a.csv")
    assert [example["user"] for example in project.examples()] == [[b"first"]]
    assert entry.position.counts["features.duplicate"] == 1


def test_a_request_with_200_items_is_parsed_once_for_all_of_them(project, monkeypatch):
    parses = []

    def counting(job):
        formats = formats_for(job)
        parse = formats.request
        formats.request = lambda value: parses.append(json.loads(value)["id"]) or parse(value)
        return formats

    monkeypatch.setattr(program, "formats_for", counting)
    project.job(features='items = "items"', actions='item = "item"')
    project.write("features.jsonl", [request("a", items=[]), request("b", items=list(range(200)))])
    project.write("actions.jsonl", [click("b", item=item) for item in range(50)])
    project.backfill()
    assert project.labels() == [("b", 0)] * 150 + [("b", 1)] * 50
    assert parses.count("b") == 1


def test_a_reject_names_its_file_and_its_line_or_row(project, caplog):
    project.write("f/1.jsonl", json.dumps(request("a")) + "\n\nnot json\n")
    project.write("f/2.jsonl", "")
    project.write("f/3.csv", f"id,ts,user,price,history\nb,{T},u,cheap,[]\nc,{T},smith, bob,1,[]\n")
    project.write("actions.json", json.dumps([click("a"), click("nobody")]))
    project.backfill("f", "actions.json")
    found = [(reject["reason"], *reject["source"].items(), reject["error"]) for reject in project.rejects()]
    assert [(reason, name.rpartition("/")[2], *at, error[:13]) for reason, (_, name), at, error in found] == [
        ("invalid", "1.jsonl", "line", 3, "not JSON: Exp"),
        ("invalid", "3.csv", "line", 3, "the row has 6"),
        ("invalid", "3.csv", "line", 2, 'field "price"'),
        ("no_features", "actions.json", "row", 2, "no request ha"),
    ]
    assert project.labels() == [("a", 1)]
    assert "Rejected 3 of the features as invalid. The first: " in caplog.text


@pytest.mark.parametrize(("count", "which"), [(3, "first 3 records"), (1500, "first 1000 records")])
def test_a_log_whose_first_records_are_all_invalid_stops(project, count, which):
    project.write("actions.jsonl", [{"event": "click", "ts": T}] * count + [click("a")] * (count > 1000))
    with pytest.raises(Failure, match=rf'{which} of the actions.*actions.jsonl, line 1: key field "id"'):
        project.backfill()


def test_an_ambiguous_date_stops_before_anything_is_published_and_the_fix_works(project):
    project.job(join='emit = "on_action"')
    project.write("features.jsonl", [request("a", "2025-01-13 10:00"), request("b", "2025-02-01 10:00")])
    project.write(
        "actions.csv", "id,ts,event\n" + "a,13/01/2025 10:01,click\n" * 1100 + "b,01/02/2025 10:01,click\n"
    )
    with pytest.raises(Failure, match=r"actions.csv, line 1102: .*'01/02/2025 10:01' could be.*time_format"):
        project.backfill(actions="actions.csv")
    assert project.files() == project.files("rejected") == project.files("_staging/*") == []
    project.job(join='emit = "on_action"', actions='time_format = "%d/%m/%Y %H:%M"')
    project.backfill(actions="actions.csv")
    assert project.labels() == [("a", 1)] * 1100 + [("b", 1)]


def test_a_column_that_no_file_has_stops_and_one_that_some_lack_is_a_warning(project, caplog):
    project.write("old.csv", f"id,ts,user,history\na,{T},u,[]\n")
    project.write("empty.csv", "")
    with pytest.raises(Failure, match=r'old\.csv has no column "price"'):
        project.backfill("old.csv empty.csv")
    assert not project.out.exists()
    project.backfill("old.csv features.jsonl")
    assert 'old.csv has no column "price"' in caplog.text


@pytest.mark.parametrize(
    ("actions", "warning"),
    [
        ([], "actions hold no records"),
        ([click("a", T + HOUR)], "No action was joined"),
        ([click("a", event="click.")], "Ignored 1 of the actions"),
    ],
)
def test_only_negatives_come_with_a_warning(project, caplog, actions, warning):
    project.write("actions.jsonl", actions)
    project.backfill()
    assert project.labels() == [("a", 0), ("b", 0)]
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "features", "message"),
    [
        ("[output]", '[output]\ntopic = "examples"', "features.jsonl", "a backfill writes only files"),
        ('key = "id"', "", "features.jsonl", r"Set key under \[features\]"),
        ('time = "ts"', "", "features.jsonl", r"Set time under \[features\]"),
        ('type = "event"', 'type_header = "t"', "features.jsonl", r"Set type under \[actions\]"),
        ("fields = ", 'format = "example"\n# ', "features.jsonl", "passes records through"),
        ("fields = ", 'format = "avro"\n# ', "f.tfrecord", "asks no schema registry"),
        ("", "", "features.jsonl f.tfrecord", "mix TFRecords and rows"),
    ],
)
def test_a_job_that_cannot_work_on_these_files_is_refused_with_the_fix(project, old, new, features, message):
    project.write("f.tfrecord", "")
    project.write("job.toml", (project.folder / "job.toml").read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        project.backfill(features)
