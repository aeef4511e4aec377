"""SQL on the store of a job, while its workers have it open."""

import random
import shutil
import threading
from collections import Counter

import apsw
import pytest

import fifokv
from benchmarks.features.spellings import encoder
from benchmarks.features.traffic import Traffic
from pipeline.errors import UsageError
from pipeline.model import Record
from pipeline.query import connect, index, view
from pipeline.worker.partition import Partition
from tests.fifokv.sql.random_queries import Queries, assert_same_answers
from tests.fifokv.sql.spying import values_read
from tests.pipeline.records.sample import example_of
from tests.rig import DAY, HOUR, MINUTE, T, make_job
from tests.service import eventually

INDEXED = {"index": ["user"]}
BY_INDEX = "requests: by the index on user (user =), reads no value, in each partition"


@pytest.fixture(autouse=True)
def view_at_every_commit(monkeypatch):
    monkeypatch.setattr(view, "_EVERY_S", 0)


def ask(job, query, *parameters):
    with connect(job.job.store.path) as database:
        return sorted(database.execute(query, parameters), key=repr)


def keys_of(job, user):
    """Through the index, checked against a scan."""
    found = ask(job, "SELECT key FROM requests WHERE user = ?", user)
    assert found == ask(job, "SELECT key FROM requests WHERE +user = ?", user)
    return [key for (key,) in found]


def uses_index(job):
    return ask(job, "EXPLAIN SELECT key FROM requests WHERE user = 'u'") == [(BY_INDEX,)]


def send(job, *keys, user="u", ts=T):
    job.send("features", *({"key": key, "ts": ts, "user": user} for key in keys))


def stop(job, save=True):
    job.partition.close(save)
    job.close()


def test_user_and_time_are_found_across_workers_without_reading_other_records(rig, monkeypatch):
    jobs = [rig(name=f"worker-{n}", number=n, partitions=2, store=INDEXED).claim() for n in range(2)]
    for number, job in enumerate(jobs):
        logged = ({"key": f"{number}-{n}", "ts": T + n, "user": n % 50, "text": "x"} for n in range(100))
        job.send("features", *logged)
    read = values_read(monkeypatch)
    counted = "SELECT partition, count(*) FROM requests WHERE time_ms >= ? GROUP BY 1"
    assert ask(jobs[0], counted, T + 60) == [(0, 40), (1, 40)]
    assert ask(jobs[0], "SELECT count(*) FROM requests WHERE user = 7") == [(4,)]
    assert read == []
    found = ask(jobs[0], "SELECT key, text, record ->> 'ts' FROM requests WHERE user = '7'")
    assert found == [(f"{number}-{n}", "x", T + n) for number in range(2) for n in (57, 7)]
    assert len(read) == 4


def test_each_request_shows_once_beside_a_stale_copy_and_a_standby(rig):
    first = rig(store=INDEXED).claim()
    send(first, "a", "a")
    first.commit()
    second = rig(first.job, "b").claim(first.logs)
    send(second, "b")
    second.commit()
    standby = rig(first.job, "0")
    following = Partition(standby._shared, 0, standby._log)
    following.follow()
    following.settle(block=True)
    following.feed("features", second.logs["features"], 3, T)
    following.close(save=True)
    send(second, "not yet committed")
    assert keys_of(first, "u") == ["a", "b", "not yet committed"]


def test_record_that_only_a_former_owner_took_is_not_shown(rig):
    first = rig(store=INDEXED).claim()
    first.now_ms = T + HOUR
    send(first, "k", ts=T + HOUR)  # Stored here, and never committed.
    second = rig(first.job, "b")
    second.now_ms = T  # By its clock, that record is invalid.
    send(second.claim(first.logs), "k")
    second.commit()
    first.claim(second.logs)
    assert ask(first, "SELECT key, time_ms FROM requests") == [("k", T)]
    assert keys_of(first, "u") == ["k"]


def test_reused_key_shows_once_for_each_request_through_expiry_and_a_replay(rig):
    job = rig(store=INDEXED).claim()
    send(job, "k", "k0")
    send(job, "k", ts=T + 20 * MINUTE, user="v")
    assert ask(job, "SELECT time_ms, user FROM requests WHERE key = 'k'") == [
        (T, "u"),
        (T + 20 * MINUTE, "v"),
    ]
    job.pass_time(T + 21 * MINUTE)
    job.commit()
    job.partition._local.save({"features": 0, "actions": 0})  # As if no later checkpoint had survived.
    job.claim(job.logs)
    assert len(list(job.store.features.table("0").scan_stamps(b"k"))) == 2
    assert ask(job, "SELECT key, user FROM requests WHERE key < '~'") == [("k", "v")]
    assert (keys_of(job, "u"), keys_of(job, "v")) == ([], ["k"])


@pytest.mark.parametrize("loss", ["entries past the checkpoint", "index", "store"])
def test_index_is_whole_after_a_loss(rig, loss):
    job = rig(store=INDEXED).claim()
    send(job, "a", "b")
    job.commit()
    table = job.store.features.table("0.index")
    if loss == "index":
        job.partition.close(save=True)
        job.store.features.drop_table(table.name)
    else:
        table.delete_many([entry for entry, _ in table.scan_stamps()])
        job.partition._local.save({"features": 0, "actions": 0})
        job.partition.close(save=False)
    job.close()
    if loss == "store":
        shutil.rmtree(job.job.store.path)
    job = rig(job.job).claim(job.logs)
    eventually(lambda: uses_index(job))
    assert keys_of(job, "u") == ["a", "b"]


def test_index_that_is_added_later_is_built_from_the_store_and_queries_scan_meanwhile(
    rig, tmp_path, monkeypatch
):
    job = rig().claim()
    send(job, *(f"{n:03}" for n in range(200)))
    job.commit()
    stop(job)
    logs = {"features": [Record(n, None, None, None) for n in range(200)], "actions": []}  # No replay helps.
    add, started, go_on = index.FieldIndex.add, threading.Event(), threading.Event()

    def add_slowly(self, requests, reader=None):
        add(self, requests, reader)
        if reader:
            started.set()
            go_on.wait(60)

    monkeypatch.setattr(index.FieldIndex, "add", add_slowly)
    job = rig(make_job(tmp_path, store=INDEXED)).claim(logs)
    assert started.wait(60)
    send(job, "new")
    assert (uses_index(job), len(keys_of(job, "u"))) == (False, 201)
    job.store._indexing[0][1].set()  # A stop in the middle.
    go_on.set()
    stop(job)
    assert not uses_index(job)
    job = rig(job.job).claim(job.logs)
    eventually(lambda: uses_index(job))
    assert len(keys_of(job, "u")) == 201


def test_index_that_was_off_for_a_run_misses_nothing(rig, tmp_path):
    logs = None
    for key, store in [("a", INDEXED), ("b", {}), ("c", {"index": ["text", "user"]})]:
        job = rig(make_job(tmp_path, store=store)).claim(logs)
        assert job.store.features.table_names() == ["0", "0.index"][: 1 + bool(store)]
        send(job, key)
        job.commit()
        logs = job.logs
        if store:
            eventually(lambda job=job: uses_index(job))
        stop(job)
    assert keys_of(job, "u") == ["a", "b", "c"]


def test_index_expires_with_the_requests(rig):
    job = rig(store=INDEXED).claim()
    send(job, *map(str, range(100)))
    job.pass_time(T + DAY)
    job.commit()
    job.store.features.table("0.index").expire()
    assert (keys_of(job, "u"), job.store.features.table("0.index").stats().files) == ([], 0)


def test_missing_or_malformed_field_is_null_and_does_not_change_the_join(rig, tmp_path):
    users = [b'"u"', b"null", b"1.5", b'["u"]', b'{"a":1}', b'"\\ud800"', b"NaN", b"[" * 3000, b"?" * 3000]
    values = [b'{"key":"%d","ts":%d,"user":%b}' % (n, T, user) for n, user in enumerate(users)]
    values.append(b'{"key":"none","ts":%d}' % T)
    outcomes = []
    for name, store in [("plain", {}), ("indexed", INDEXED)]:
        records = [Record(n, None, None, value) for n, value in enumerate(values)]
        job = rig(make_job(tmp_path / name, store=store)).claim({"features": records, "actions": []})
        job.commit("complete")
        outcomes.append((job.labels(), job.reasons(), job.position.counts))
    assert outcomes[0] == outcomes[1]
    assert Counter(ask(job, "SELECT user FROM requests")) == {("u",): 1, (None,): 9}


def test_fields_of_examples_and_binary_keys(rig):
    features = {"format": "example", "fields": {"history": "int", "key": "string"}}
    job = rig(features=features, store=INDEXED)
    value = example_of(key=[b"\xff"], ts=[T], user=[7], history=[1, 2])
    job.claim({"features": [Record(0, None, None, value)], "actions": []})
    assert ask(job, "SELECT * FROM requests WHERE user = 7 AND key = x'ff'") == [
        (b"\xff", T, 0, 0, "[1,2]", "\\xff", "7", value)
    ]


@pytest.mark.parametrize("record_format", ["sequence_example", "avro", "protobuf"])
def test_fields_of_other_formats(rig, tmp_path, record_format):
    encode, settings = encoder(record_format, tmp_path)
    job = rig(features=settings | {"key": "request_id", "fields": {"age": "int"}}, store=INDEXED)
    request = Traffic(1).requests[0]
    job.now_ms = request["ts"]
    job.claim({"features": [Record(0, None, None, encode(request))], "actions": []})
    found = ask(job, "SELECT key, age FROM requests WHERE user = ?", request["user"])
    assert found == [(request["request_id"], request["age"])]


def test_random_queries_agree_with_plain_sqlite_across_expiry_and_restarts(rig):
    dice, plain, logs = random.Random(1), apsw.Connection(":memory:"), None
    plain.execute(
        'CREATE TABLE requests (key TEXT, time_ms INTEGER, "partition" INTEGER, "offset" INTEGER, '
        "age INTEGER, score REAL, user TEXT, record TEXT)"
    )
    long = "x" * index.MAX_CHARACTERS
    fields = {"age": [-1, 0, 30, None], "score": [0.5, 30.0, None], "user": ["", "42", "a", None]}
    fields["user"] += [long[1:], long, long + "a", long + "b"]
    pools = fields | {"key": ["k1", "k10", "k35"], "offset": range(90), "partition": [0, 1]}
    pools["time_ms"] = range(T, T + 30 * MINUTE, MINUTE)
    for step in range(3):
        features = {"fields": {"age": "int", "score": "float"}}
        job = rig(features=features, store={"index": ["user", "age"]}).claim(logs)
        for offset in range(30 * step, 30 * step + 30):
            row = {"key": f"k{offset}", "ts": T + offset // 3 * MINUTE}
            row |= {name: dice.choice(pool) for name, pool in fields.items()}
            job.send("features", row)
            job.send("actions", row)
            row |= {"offset": offset, "record": job.logs["features"][-1].value.decode()}
            plain.execute(
                "INSERT INTO requests VALUES (:key, :ts, 0, :offset, :age, :score, :user, :record)", row
            )
        job.commit()
        plain.execute("DELETE FROM requests WHERE time_ms < ?", (job.position.horizon_ms,))
        with connect(job.job.store.path) as ours:
            assert assert_same_answers(ours, plain, Queries(dice, "requests", pools), 150) > 50
        logs = job.logs
        stop(job)
    assert plain.execute("SELECT min(time_ms) FROM requests").get > T


def test_partitions_that_are_elsewhere_are_mentioned(rig, caplog):
    job = rig(partitions=3).claim()
    assert ask(job, "SELECT count(*) FROM requests") == [(0,)]
    assert "holds 1 of the job's 3 partitions" in caplog.text


def test_view_that_is_cut_short_or_of_another_version_is_named(rig, caplog):
    job = rig().claim()
    path = view.view_path(job.store.path, 0)
    for text, message in [("", "Run the job first"), ('{"version": 2}', "0.json has format version 2")]:
        path.write_text(text)
        with pytest.raises(fifokv.Error, match=message):
            connect(job.job.store.path)
    assert "0.json is cut short" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"store": {"index": [1]}}, "Write text"),
        ({"store": {"index": [""]}}, "Give it a value"),
        ({"store": {"index": list("abcdefghijklmnopq")}}, "at most 16"),
        (
            {
                "store": {"index": "price"},
                "features": {"items": "items", "item_key": "id", "item_fields": {"price": "float"}},
                "actions": {"item": "item"},
            },
            "a field of each item",
        ),
    ],
)
def test_index_that_cannot_work_is_refused(tmp_path, changes, message):
    with pytest.raises(UsageError, match=rf"\[store\] index .*{message}"):
        make_job(tmp_path, **changes)
