import pickle
import re
from pathlib import Path

import msgspec
import pytest

from pipeline.errors import UsageError
from pipeline.job import load_job, parse_job
from pipeline.job.table import KEYS

FOLDER = Path("/jobs")
TABLES = {
    "": {"name": '"ctr"'},
    "kafka": {'"bootstrap.servers"': '"127.0.0.1:1"'},
    "features": {"topic": '"features"'},
    "actions": {"topic": '"actions"', "type": '"event"'},
    "join": {"window": '"15m"'},
    "labels.click": {"on": '"click"'},
}
ITEMS = '[features] items = "candidates"; [actions] item = "item_id"'


def job_text(changes=""):
    """A small job with changes such as '[join] window = "1h"; name ='. No value removes a key."""
    tables = {name: dict(keys) for name, keys in TABLES.items()}
    for change in filter(None, changes.split("; ")):
        table, key, value = re.fullmatch(r"(?:\[(\S+)\] )?(.+?) = ?(.*)", change).groups("")
        tables.setdefault(table, {})[key] = value
    lines = []
    for name, keys in tables.items():
        given = [f"{key} = {value}" for key, value in keys.items() if value]
        lines += [f"[{name}]", *given] if name and given else given
    return "\n".join(lines)


def job_with(changes="", **options):
    return parse_job(job_text(changes), FOLDER, **options)


def test_a_small_job_gets_the_documented_defaults():
    job = job_with()
    assert msgspec.structs.astuple(job.join) == (
        *(900_000, 30_000, 30_000, "on_close", 1.0),
        *(None, None, 3_600_000, "earliest"),
    )
    assert msgspec.structs.astuple(job.store) == (FOLDER / "state", 900_000, 0, None, ())
    assert msgspec.structs.astuple(job.output) == (
        "/jobs/out",
        None,
        "none",
        60_000,
        "hour",
        None,
        {},
        False,
        None,
    )
    assert (job.metrics.host, job.metrics.port) == ("127.0.0.1", 9464)
    assert (job.features.format, job.features.key, job.reads_headers) == ("json", None, False)


@pytest.mark.parametrize(
    ("changes", "attribute", "expected"),
    [
        ('[join] window = "500ms"', "join.window_ms", 500),
        ('[join] window = "1h30m"', "join.window_ms", 5_400_000),
        ('[join] window = " 1.5 Hours"', "join.window_ms", 5_400_000),
        ('[join] early = "0s"', "join.early_ms", 0),
        ("[join] negative_rate = 0", "join.negative_rate", 0.0),
        ('[join] correct_until = "7d"', "store.ttl_ms", 604_800_000),
        ('[join] start = "latest"', "join.start", "latest"),
        ("[join] start = 2026-01-01T08:00:00+08:00", "join.start", 1_767_225_600_000),
        ('[join] start = "2026-01-01"', "join.start", 1_767_225_600_000),
        ('[store] max_size = "500GiB"', "store.max_bytes", 500 * 2**30),
        ('[store] max_size = "1.5 TB"', "store.max_bytes", 15 * 10**11),
        ('[store] path = "../state"', "store.path", Path("/state")),
        ('[output] path = "s3://bucket/ctr/"', "output.path", "s3://bucket/ctr"),
        ('[output] topic = "examples"', "output.path", None),
        ('[output] topic = "examples"', "output.roll_ms", 100),
        ('[output] retention = "30d"', "output.retention_ms", 2_592_000_000),
        (f"{ITEMS}; [output] listwise = true", "output.listwise", True),
        ('[metrics] listen = "[::1]:0"', "metrics.host", "::1"),
        ("[metrics] listen = 9000", "metrics.host", "127.0.0.1"),
        ('[features] key_header = "id"', "reads_headers", True),
        ('[features.fields] device.os = "string"', "features.fields", {"device.os": "string"}),
        ('[actions.fields] position = "int"', "actions.fields", {"position": "int"}),
        ("[actions] type =; [labels.click] on =; [labels.n] aggregate = 'count'", "action_types", ("",)),
    ],
)
def test_a_setting_is_read(changes, attribute, expected):
    value = job_with(changes)
    for part in attribute.split("."):
        value = getattr(value, part)
    assert value == expected


def test_labels_keep_their_order_and_index_the_folded_types():
    job = job_with('[labels.any] on = [" Share", "CLICK", 7]; [join] exposure = "Impression"')
    assert job.action_types == ("7", "click", "impression", "share")
    assert [(label.name, label.types) for label in job.labels] == [("click", {1}), ("any", {0, 1, 3})]
    assert job.exposure_type == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ('[join] window =; [join] windw = "1m"', r'\[join\] windw is an unknown key. Did you mean "window"'),
        ('[label.click] on = "a"', 'label is an unknown key. Did you mean "labels"'),
        ('window = "1m"', r"window is an unknown key. It belongs under \[join\]"),
        ('[labels.click] agregate = "sum"', r'\[labels.click\] agregate .* "aggregate"'),
        ("[store] zzz = 1", "The keys here are path, ttl"),
        ("name =", "name is missing"),
        ('name = "a/b"', 'name = "a/b" is not valid'),
        ('name = ".."', "is not valid"),
        ('store = "state"', r"store must be a table"),
        ('[kafka] "bootstrap.servers" =', "bootstrap.servers.* is missing"),
        ('[kafka] bootstrap.servers = "b"', "is given twice"),
        ("[features] topic =", r"\[features\] topic is missing"),
        ('[actions] topic = "features"', "Each log needs its own"),
        ('[output] topic = "actions"', "The job reads this topic"),
        ("[join] window = 900", 'window = 900 is not valid. Write a duration such as "500ms"'),
        ('[join] window = "1M"', "Write a duration"),
        ('[join] window = "-1m"', "Write a duration"),
        ('[join] window = "0s"', "more than zero"),
        ('[join] window = "999999d"', "at most 100 years"),
        ("[join] negative_rate = 10", "from 0 to 1"),
        ("[join] negative_rate = nan", "from 0 to 1"),
        ('[join] emit = "on_action"; [join] negative_rate = 1.0', "negative_rate cannot be used"),
        ('[join] emit = "on_action"; [join] correct_until = "1d"', "correct_until cannot be used"),
        ('[join] correct_until = "1m"', "longer than the window"),
        ('[join] start = "01/02/2026"', "2026-01-31T08:00:00Z"),
        ('[join] correct_until = "1d"; [store] ttl = "1h"', "as long as correct_until"),
        ('[store] ttl = "1m"', "as long as window"),
        ('[store] max_size = "5G"', "500GiB"),
        ("[store] standbys = -1", "whole number"),
        ('[store] path = "out"', "the output's folder too"),
        ('[store] path = "s3://a/b"', "needs a local disk"),
        ("[labels.click] on =", r"\[labels\] is missing"),
        ("[labels.click] on = []", "at least one action type"),
        ('[labels.n] aggregate = "count"', r"\[labels.n\] on is missing"),
        ("[actions] type =", "on needs actions that have a type"),
        ('[labels.click] aggregate = "sum"', "field is missing"),
        ('[labels.click] field = "seconds"', "field needs aggregate"),
        ('[features.fields] a = "int64"', 'a = "int64" is not valid. Did you mean "int"'),
        (
            '[features.fields] click = "int"',
            r"\[labels\] click has the same name as one under \[features.fields",
        ),
        ('[actions.fields] join_key = "int"', "same name as a feature that the join adds"),
        ('[features] items = "candidates"', r"\[actions\] item is missing"),
        ('[actions] item = "item_id"', "item needs items"),
        (f'{ITEMS}; [features.item_fields] a = "int"', "item_key is missing"),
        ('[features] format = "raw"; [features] key = "id"', "key names fields"),
        ('[features] format = "avro"', r"schema is missing.*\[schema_registry\]"),
        ('[features] schema = "a.avsc"', "schema is only for"),
        ('[features] key = "a"; [features] key_header = "a"', "both set"),
        ("[features] key = 3", "Write text"),
        ('[features] time_unit = "ms"', "does not apply to the Kafka timestamp"),
        ('[features] time = "t"; [features] timezone = "Mars"', "Europe/Paris"),
        ('[features] time = "t"; [features] time_format = "dd/MM/yyyy"', "strptime"),
        ('[actions] routed_topic = "r"', "routed_topic needs route = true"),
        ('[output] path = "a"; [output] topic = "b"', "one output"),
        ('[output] path = "gs://a"', "a folder or s3://"),
        ('[output] retention = "1d"; [output] partition_by = "none"', "whole hours or days"),
        ("[output] listwise = true", "listwise needs items"),
        (f'{ITEMS}; [output] listwise = true; [join] correct_until = "1d"', "listwise cannot"),
        (f'{ITEMS}; [output] listwise = true; [join] emit = "on_action"', "listwise needs whole"),
        ('[output] transform = "hooks.py:scrub"', "module:function"),
        ('[metrics] listen = "localhost"', "a host and a port"),
        ("[join] window = 15m", r"not valid TOML.*line \d+"),
    ],
)
def test_a_mistake_is_refused_with_its_file_key_and_fix(changes, message):
    with pytest.raises(UsageError, match=f"^/jobs/job.toml: .*{message}"):
        job_with(changes)


def test_variables_are_read_from_the_environment(monkeypatch):
    monkeypatch.setenv("RATE", "0.25")
    monkeypatch.setenv("ODD", "${RATE}")
    monkeypatch.delenv("UNSET", raising=False)
    job = job_with(
        'name = "a-${UNSET:-b}"; [join] negative_rate = "${RATE}"; [kafka] x = "$${RATE} ${ODD} $5"'
    )
    assert (job.name, job.join.negative_rate, job.kafka["x"]) == ("a-b", 0.25, "${RATE} ${RATE} $5")


def test_an_unset_variable_matters_only_where_it_is_used(monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    changes = '[kafka] x = "${UNSET}"; [features] topic = "${UNSET}"; [metrics] listen = "${UNSET}"'
    assert job_with(changes, kafka=False).kafka == {}
    with pytest.raises(UsageError, match=r"\[features\] topic uses the environment variable UNSET"):
        job_with(changes)


def test_kafka_settings_may_be_unquoted_and_typed():
    job = job_with(
        '[kafka] "bootstrap.servers" = ["a", "b"]; [kafka] check.crcs = true; [kafka] linger.ms = 5'
    )
    assert job.kafka == {"bootstrap.servers": "a,b", "check.crcs": True, "linger.ms": 5}


def test_secrets_survive_pickling_and_stay_out_of_the_repr():
    job = job_with(
        '[kafka] sasl.password = "hunter2"; [output.s3] key = "hunter2"; [schema_registry] a = "hunter2"'
    )
    copy = pickle.loads(pickle.dumps(job))
    assert copy == job
    assert copy.kafka["sasl.password"] == "hunter2"
    assert "hunter2" not in f"{copy} {copy!r} {copy.kafka} {copy.output}"


@pytest.mark.parametrize(
    "changes",
    [
        '[kafka] password = ["hunter2", 1]',
        "[kafka] password = hunter2",
        '[output] path = "s3://me:hunter2@bucket"',
        '[output] s3 = "hunter2"',
        '[join] window = "${SECRET}"',
        '[join] "sasl.password" = "hunter2"',
    ],
)
def test_secrets_stay_out_of_errors(changes, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(UsageError) as refusal:
        job_with(changes)
    assert "hunter2" not in str(refusal.value)


def test_a_file_saved_on_windows_is_read_relative_to_its_folder(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/ctr.toml").write_text(job_text(), encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    job = load_job("jobs/ctr.toml")
    assert (job.path, job.store.path) == (tmp_path / "jobs/ctr.toml", tmp_path / "jobs/state")


def test_a_file_that_cannot_be_read_is_a_usage_error(tmp_path):
    path = tmp_path / "ctr.toml"
    with pytest.raises(UsageError, match=r"ctr\.toml: No such file"):
        load_job(path)
    path.write_text(job_text(), encoding="utf-16")
    with pytest.raises(UsageError, match="Save the job file as UTF-8"):
        load_job(path)


def test_the_manual_describes_every_key_and_its_example_loads(monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/job-file.md").read_text()
    keys = {key for table, names in KEYS.items() if table for key in names.split()}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`\]]", manual)} == set()
    monkeypatch.setenv("KAFKA", "127.0.0.1:1")
    assert parse_job(re.search(r"```toml\n(.*?)```", manual, re.S)[1], FOLDER).name == "ctr"
