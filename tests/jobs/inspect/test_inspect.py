import subprocess
import sys

import pytest

from pipeline.records.tfrecord import frame
from tests.jobs.logs import clicks, fifojoin, files, publish

JOB = """
name = "inspect"
labels.click.on = "click"
labels.clicks = {{ on = "click", aggregate = "count" }}
features = {{ key = "request_id", time = "ts", fields = {{ score = "float", absent = "int" }} {features} }}
actions = {{ key = "request_id", time = "ts", type = "event" {actions} }}
join.window = "1m"
{more}
"""


def job_in(folder, more="", features="", actions=""):
    (folder / "job.toml").write_text(JOB.format(more=more, features=features, actions=actions))
    return folder / "job.toml"


def backfill(path, features, actions):
    assert fifojoin("backfill", path, *files(path.parent, features, actions)).status == 0
    return path.parent / "out"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """400 examples in seven hours, 100 of them clicked and 200 with a score, and three rejects."""
    features, actions = clicks(gap_ms=60_000)
    for row in features[::2]:
        del row["score"]
    path = job_in(tmp_path_factory.mktemp("inspect"), 'output.compression = "gzip"')
    return backfill(path, [*features, {}, {}], [*actions, actions[0] | {"request_id": "lost"}])


def test_output_is_summed_up_in_80_columns(out):
    run = fifojoin("inspect", out)
    assert run.status == 0
    for expected in [
        "400 examples in 7 files",
        "click 100 25% 25% clicks 100 mean 0.25 mean 0.25",
        'invalid 2 key field "request_id" is missing no_features 1',
        "score float 50% 1",
        "absent int 0%",
        "a positive click 1",
        "a negative click 0",
    ]:
        assert expected in run.text
    assert "sample" not in run.text.replace("sample_weight", "")
    assert max(map(len, run.raw.splitlines())) <= 80


def test_job_file_glob_and_file_find_the_labels_too(out):
    first = min(out.rglob("*.tfrecord.gz"))
    assert "click 100 25%" in fifojoin("inspect", out.parent / "job.toml").text
    assert "click 100 25%" in fifojoin("inspect", f"{out}/**/*.gz").text
    assert "click 100 25%" in fifojoin("inspect", f"{out}/**").text
    assert "click 100 25%" in fifojoin("inspect", *out.rglob("*.gz")).text
    assert "click 15 25%" in fifojoin("inspect", first).text


def test_sample_says_so_and_comes_from_several_files(out):
    text = fifojoin("inspect", out, "--limit", 100).text
    assert "100 examples in 4 files" in text
    assert "This is a sample of 7 files; --all reads everything. The job has written 400 examples." in text


def test_copied_file_takes_its_labels_from_a_flag(out, tmp_path):
    copy = tmp_path / "copy.tfrecord.gz"
    copy.write_bytes(min(out.rglob("*.gz")).read_bytes())
    assert "--label" in fifojoin("inspect", copy).text
    assert "click 15 25% 25%" in fifojoin("inspect", copy, "--label", "click").text
    assert fifojoin("inspect", copy, "--label", "clack").status == 2


def test_weights_and_corrections_give_the_true_rate(tmp_path):
    features, actions = clicks(2000)
    actions += [row | {"ts": row["ts"] + 600_000, "event": "click"} for row in features[1::4]]
    path = job_in(tmp_path, 'join.negative_rate = 0.25\njoin.correct_until = "1h"')
    text = fifojoin("inspect", backfill(path, features, actions)).text
    positives, raw, weighted, corrections, corrected = text.partition("corrected click ")[2].split()[:5]
    assert (positives, corrections) == ("500", "500")
    rates = [float(rate.rstrip("%")) for rate in (raw, weighted, corrected)]
    assert rates == pytest.approx([57, 25, 50], rel=0.1)


def test_listwise_rates_are_of_items(tmp_path):
    features, actions = clicks()
    path = job_in(tmp_path, "output.listwise = true", ', items = "ads"', ', item = "ad"')
    out = backfill(path, [row | {"ads": [1, 2]} for row in features], [row | {"ad": 2} for row in actions])
    text = fifojoin("inspect", out).text
    assert "with 800 items" in text
    assert "click 100 12.5% 12.5%" in text
    assert "join_item string list 100% 2" in text


@pytest.mark.parametrize(
    ("name", "data", "says"),
    [
        ("a.tfrecord", b"".join(frame([b""]) * 3)[:-2], "record 3, at byte 32, is cut short"),
        ("a.tfrecord", b"".join(frame([b"\xff"])), "1 record could not be read as an Example"),
        ("a.tfrecord.gz", b"".join(frame([b""])), "is damaged, or not gzip"),
        ("a.jsonl", b'{"these": "are rows"}\n', "Check that this is a TFRecord file"),
    ],
)
def test_damage_is_named(tmp_path, name, data, says):
    (tmp_path / name).write_bytes(data)
    run = fifojoin("inspect", tmp_path / name)
    assert run.status == 1
    assert says in run.text


def test_wrong_paths_are_explained(tmp_path):
    assert "no file or folder" in fifojoin("inspect", tmp_path / "nothing").text
    assert "holds no TFRecords" in fifojoin("inspect", tmp_path).text
    assert "name its job file" in fifojoin("inspect", "s3://bucket/out").text


def test_tensorflow_is_not_loaded(out):
    code = "import sys; sys.modules['tensorflow'] = None; from jobs.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, "inspect", out], check=True, capture_output=True)


@pytest.mark.xdist_group("kafka")
def test_output_on_s3_is_read_through_its_job_file(s3, tmp_path):
    s3.create_bucket("inspect")
    settings = "".join(f'output.s3.{n} = "{v}"\n' for n, v in s3.settings.items() if isinstance(v, str))
    path = job_in(tmp_path, f'output.path = "s3://inspect/out"\n{settings}')
    features, actions = clicks()
    backfill(path, [*features, {}], actions)
    text = fifojoin("inspect", path).text
    assert "click 100 25%" in text
    assert "invalid 1" in text


@pytest.mark.xdist_group("kafka")
def test_output_topic_is_read_through_its_job_file(broker, tmp_path):
    for side, rows in zip(("features", "actions"), clicks(), strict=True):
        publish(broker, f"inspect-{side}", rows)
    more = (
        f'kafka."bootstrap.servers" = "{broker.address}"\noutput.topic = "inspect-out"\nmetrics.listen = ":0"'
    )
    path = job_in(tmp_path, more, ', topic = "inspect-features"', ', topic = "inspect-actions"')
    program = [sys.executable, "-c", "from jobs.cli import main; main()"]
    subprocess.run(
        [*program, "run", path, "--stop-at-end", "--close-windows"], check=True, capture_output=True
    )
    assert "400 examples in 2 partitions" in fifojoin("inspect", path).text
