import random
import sqlite3
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import fifokv
import fifokv.sql
from fifokv.series import Point, Refused, open_table
from tests.fifokv.series.queries import T, query

HOUR = 3_600_000
VALUES = {"host": ["a", "b", "10", "it's", "é", None], "zone": ["x", "y", None]}
FIELDS = {
    "load": lambda dice: dice.randrange(-400, 400) / 4,
    "hits": lambda dice: dice.randrange(-(10**12), 10**12),
    "note": lambda dice: dice.choice(["", "up", "<b>'\"", "07"]),
}


class Clock:
    def __init__(self, monkeypatch):
        self.ms = T
        monkeypatch.setattr(time, "time_ns", lambda: self.ms * 10**6)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("fifokv.series.runs._BLOCK_POINTS", 5)
    monkeypatch.setattr("fifokv.series.runs._COLUMNS_AT_ONCE", 1)
    monkeypatch.setattr("fifokv.series.journal._MOST_VALUES", 150)
    monkeypatch.setattr("fifokv.series.buckets._MOST_PARTS", 3)


def random_point(dice, now_ms):
    tags = {tag: value for tag, values in VALUES.items() if (value := dice.choice(values))}
    fields = {name: FIELDS[name](dice) for name in dice.sample(list(FIELDS), dice.randint(1, 3))}
    hours = dice.choice([1, 1, 1, 20])
    return Point(dice.choice(["cpu", "disk"]), tags, now_ms - dice.randrange(hours * 3) * HOUR // 3, fields)


def random_condition(dice, now_ms):
    when = now_ms - dice.randrange(48) * HOUR // 3 + dice.choice([0, 0, 1])
    tags = ["host = 'a'", "host = 10", "host > 'a'", "host IN ('b', 'é')", "host IS NULL", "host LIKE 'i%'"]
    tags += ["zone != 'x'", "metric = 'cpu'", "zone = 'none'", "(zone = 'x' OR host = 'a')", "1"]
    times = [f"time_ms {operator} {when}" for operator in ("<", "<=", "=", ">", ">=")]
    return f"{dice.choice(tags)} AND {dice.choice([*times, '1', '1'])}"


def compare_with_sqlite(db, points, dice, now_ms):
    plain = sqlite3.connect(":memory:")
    plain.execute(
        "CREATE TABLE t(metric TEXT, time_ms INT, host TEXT, zone TEXT, load REAL, hits INT, note TEXT)"
    )
    rows = [
        (*key, *map(fields.get, FIELDS)) for key, fields in points.items() if key[1] >= now_ms - 16 * HOUR
    ]
    plain.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    for _ in range(8):
        where, how = random_condition(dice, now_ms), dice.choice(["avg", "sum", "min", "max", "count"])
        what = dice.choice(["metric, time_ms, host, zone, load, hits, note", "count(*)", "zone, hits"])
        width = dice.choice([HOUR, 5 * HOUR])
        groups = "metric, time_ms" + "".join(f", {tag}" for tag in VALUES if tag in where)
        bucketed = f"(SELECT metric, time_ms / {width} * {width} AS time_ms, host, zone, load FROM t)"
        for ours, theirs in [
            [f"SELECT {what} FROM t WHERE {where}"] * 2,
            [
                f"SELECT {groups}, load, _points FROM t('{width}ms', '{how}') WHERE {where}",
                f"SELECT {groups}, {how}(load), count(*) FROM {bucketed} WHERE {where} GROUP BY {groups}",
            ],
        ]:
            assert sorted(db.execute(ours), key=repr) == sorted(plain.execute(theirs), key=repr), ours


@pytest.mark.parametrize("seed", range(4))
def test_random_queries_agree_with_sqlite_across_expiry_and_reopening(memory_path, clock, small_parts, seed):
    dice, expected = random.Random(seed), {}
    for _ in range(5):
        with fifokv.open(memory_path, buffer_bytes=2**20) as store:
            table = open_table(store, "t", timedelta(hours=16))
            for size in (200, *dice.choices([1, 10, 40], k=4)):
                points = [random_point(dice, clock.ms) for _ in range(size)]
                table.write(points)
                for metric, tags, time_ms, fields in points:
                    expected.setdefault((metric, time_ms, *map(tags.get, VALUES)), {}).update(fields)
            for source in (store, memory_path):
                with fifokv.sql.connect(source) as db:
                    compare_with_sqlite(db, expected, dice, clock.ms)
        clock.ms += dice.choice([0, 1, 7]) * HOUR


@pytest.mark.parametrize("overlap", [0, 1])
def test_runs_that_follow_each_other_have_each_point_once(store, table, small_parts, overlap):
    for n in range(3):
        table.write(
            Point("m", {"h": h}, T + 100 * n + at, {"n": n}) for h in "ab" for at in range(100 + overlap)
        )
    assert query(store, "SELECT n, count(*) FROM t GROUP BY n") == [
        (0, 200),
        (1, 200),
        (2, 200 + 2 * overlap),
    ]


def test_times_come_in_any_unit(store, table):
    times = [T // 1000, T + 1, (T + 2) * 1000, (T + 3) * 10**6, T / 1000 + 0.004, np.int64(T + 5)]
    times.append(datetime(2026, 1, 1, microsecond=6000, tzinfo=UTC))
    table.write(Point("m", {}, when, {"up": True, "load": np.float32(0.5)}) for when in times)
    assert query(store, "SELECT time_ms, up, load FROM t") == [(T + n, 1, 0.5) for n in range(7)]


@pytest.mark.parametrize(
    ("tags", "when", "fields", "message"),
    [
        ({}, T, {"hits": 1.5}, "field 'hits' is of type int, and this value is of type float"),
        ({}, T, {"load": 2**53 + 1}, "would round"),
        ({}, T, {"load": float("nan")}, "no finite number"),
        ({}, T, {"hits": 2**63}, "64 bits"),
        ({}, T, {"load": [1]}, "Give a number"),
        ({}, T, {"load": None}, "no field"),
        ({}, T, {"Host": 1}, "field 'Host' and tag 'host' would be one column"),
        ({"time_ms": "x"}, T, {"load": 1}, "tag 'time_ms' and the column"),
        ({"host": 7}, T, {"load": 1}, "7 is not text"),
        ({"host": "\ud800"}, T, {"load": 1}, "is not text"),
        ({f"tag{n}": "x" for n in range(60)}, T, {"load": 1}, "past the limit of 56"),
        ({"host": "c"}, T, {"load": 1}, "limit of 2 series. 'host' has the most values"),
        ({}, "noon", {"load": 1}, "its time is 'noon'"),
        ({}, 9 * 10**13, {"load": 1}, "too far ahead"),
    ],
)
def test_a_point_that_does_not_fit_is_refused_by_name_and_nothing_is_written(
    store, table, tags, when, fields, message
):
    table.set_max_series(2)
    table.write([Point("m", {"host": "a"}, T, {"hits": 1, "load": 0.5})])
    with pytest.raises(Refused, match=f"point 1: .*{message}"):
        table.write(
            [Point("m", {"host": "b"}, T, {"new": 1}), Point("m", {"host": "a"} | tags, when, fields)]
        )
    assert query(store, "SELECT * FROM t") == [("m", T, "a", 1, 0.5)]


def test_expiry_frees_files_and_room_for_series(store, clock, small_parts):
    table = open_table(store, "t", timedelta(hours=16), max_series=200)
    for day in range(3):
        table.write(Point("m", {"pod": f"{day}-{n}"}, clock.ms, {"n": n}) for n in range(200))
        assert query(store, "SELECT count(*), min(pod) FROM t") == [(200, f"{day}-0")]
        clock.ms += 24 * HOUR
        store.table("t").expire()
        assert store.table("t").stats().files == 0
    assert table.write([Point("m", {}, T, {"n": 1})]) == 0


def test_the_journal_stays_bounded(store, table, small_parts):
    for n in range(40):
        table.write(Point("m", {}, T + 100 * n + at, {"n": n}) for at in range(100))
    assert 0 < len(list(store.table("t.journal").scan_stamps())) <= 2
    assert query(store, "SELECT count(*) FROM t") == [(4000,)]


def test_rare_small_writes_do_not_stay_in_the_journal(store, clock):
    table = open_table(store, "t", timedelta(hours=16))
    for _ in range(20):
        clock.ms += 2 * HOUR
        table.write([Point("m", {}, clock.ms, {"n": 1})])
    assert len(list(store.table("t.journal").scan_stamps())) <= 2
    assert query(store, "SELECT count(*) FROM t") == [(9,)]


def test_a_write_cut_short_never_shows(tmp_path, small_parts, monkeypatch):
    def points(n):
        return [Point("m", {}, T + 1000 * n + at, {"n": n}) for at in range(200)]

    put = fifokv.Table.put

    def die_before_the_mark(self, key, *arguments, **options):
        if key == b"m":
            raise KeyboardInterrupt
        put(self, key, *arguments, **options)

    with fifokv.open(tmp_path, buffer_bytes=2**20) as store, monkeypatch.context() as patch:
        table = open_table(store, "t", timedelta(days=36_500))
        table.write(points(1), bookmark=b"first")
        patch.setattr(fifokv.Table, "put", die_before_the_mark)
        with pytest.raises(KeyboardInterrupt):
            table.write(points(2), bookmark=b"second")
    with fifokv.open(tmp_path, buffer_bytes=2**20) as store:
        table = open_table(store, "t")
        assert (table.bookmark, query(store, "SELECT DISTINCT n FROM t")) == (b"first", [(1,)])
        table.write(points(3))
        assert (table.bookmark, query(store, "SELECT DISTINCT n FROM t")) == (b"first", [(1,), (3,)])


def test_a_query_reads_only_its_series_times_and_fields(store, table, small_parts, monkeypatch):
    week = 7 * 24 * HOUR
    table.write(
        Point("m", {"host": f"h{host}"}, T + week * n + at, {"a": 1, "b": 2, "c": 3})
        for host in range(10)
        for n in range(10)
        for at in range(5)
    )
    asked, get_many = [], fifokv.Table.get_many
    monkeypatch.setattr(
        fifokv.Table, "get_many", lambda self, keys: asked.extend(keys) or get_many(self, keys)
    )
    text = f"SELECT sum(b) FROM t WHERE host = 'h3' AND time_ms < {T + week}"
    assert (query(store, text), sum(key.startswith(b"b") for key in asked)) == ([(10,)], 2)
    assert "series by host; slices by time_ms; reads b" in query(store, f"EXPLAIN {text}")[0][0]


@pytest.mark.parametrize("arguments", ["'soon'", "'0s'", "'1m', 'median'", "1.5"])
def test_wrong_bucket_arguments_are_explained(store, table, arguments):
    with pytest.raises(fifokv.sql.QueryError, match=r"'5m'|avg, sum"):
        query(store, f"SELECT * FROM t({arguments})")


def test_other_tables_and_versions_are_refused(store, table):
    store.table("plain", timedelta(hours=1)).put(b"key", b"value")
    with pytest.raises(fifokv.Error, match="does not hold time series"):
        open_table(store, "plain", timedelta(days=1))
    assert store.table("plain").ttl == timedelta(hours=1)
    store.table("t").set_metadata(store.table("t").metadata | {"version": 2})
    with pytest.raises(fifokv.Error, match="format version 2"):
        open_table(store, "t")


def test_a_dropped_table_starts_empty(store, table):
    table.write([Point("m", {}, T, {"old": 1})])
    store.drop_table("t")
    open_table(store, "t", timedelta(days=36_500)).write([Point("m", {}, T + 1, {"new": 2})])
    assert query(store, "SELECT * FROM t") == [("m", T + 1, 2)]
