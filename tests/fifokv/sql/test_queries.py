import heapq
import sys
from datetime import timedelta

import pytest

import fifokv
import fifokv.sql
from fifokv import typed
from fifokv.sql import newest
from tests.fifokv.sql.spying import values_read

TTL = timedelta(milliseconds=1000)


@pytest.fixture
def store(memory_path):
    with fifokv.open(memory_path, buffer_bytes=2**20) as opened:
        columns = {"id": int, "user": str, "body": str}
        table = typed.table(opened, "events", columns, key="id", index=["user"], ttl=TTL, own_clock=True)
        table.put_many({"id": n, "user": str(n % 50), "body": f"b{n}", "time_ms": n} for n in range(1000))
        yield opened


@pytest.fixture
def database(store):
    with fifokv.sql.connect(store) as connected:
        yield connected


@pytest.mark.parametrize(
    ("query", "answer", "most_read", "plan"),
    [
        ("count(*) FROM events WHERE time_ms >= 100", 900, 0, "by time (time_ms range), reads no value"),
        ("count(*) FROM events WHERE user = 7", 20, 0, "by the index on user (user =), reads no value"),
        (
            "max(user) FROM events WHERE user < '2'",
            "19",
            0,
            "by the index on user (user range), reads no value",
        ),
        ("min(body) FROM events WHERE user = '7'", "b107", 20, "by the index on user (user =), reads values"),
        ("body FROM events WHERE id = '5'", "b5", 1, "by key (id =), reads values"),
        ("body FROM events WHERE id % 1000 = 500", "b500", 9, "all keys, reads values"),
        ("body FROM events ORDER BY time_ms DESC LIMIT 1", "b999", 1, "all keys, reads values, newest only"),
    ],
)
def test_query_reads_only_the_values_it_needs_and_explain_says_how(
    database, monkeypatch, query, answer, most_read, plan
):
    read = values_read(monkeypatch)
    assert database.execute(f"SELECT {query}").fetchall() == [(answer,)]
    assert len(read) <= most_read
    assert database.execute(f"EXPLAIN SELECT {query}").fetchone() == (f"events: {plan}",)


def test_rows_that_expire_during_a_scan_are_left_out_whole(store, database):
    rows = database.execute("SELECT id, body FROM events")
    first = rows.fetchone()
    store.table("events").set_clock(1900)
    read_ahead = range(8)
    assert [first, *rows] == [(n, f"b{n}") for n in (*read_ahead, *range(900, 1000))]


def test_newest_rows_are_made_up_when_one_goes_during_the_query(store, database, monkeypatch):
    def then_delete(*given):
        found = heapq.nlargest(*given)
        typed.table(store, "events").delete(999)
        return found

    monkeypatch.setattr(newest, "nlargest", then_delete)
    rows = database.execute("SELECT body FROM events ORDER BY time_ms DESC LIMIT 2").fetchall()
    assert rows == [("b998",), ("b997",)]


def test_result_names_its_columns_even_with_no_rows(database):
    result = database.execute(
        "SELECT id AS n, body FROM events WHERE user = :u; -- none", {"u": "x' OR 1 --"}
    )
    assert (result.columns, result.fetchall()) == (["n", "body"], [])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM events", "read-only"),
        ("DROP TABLE events", "read-only"),
        ("BEGIN", "read-only"),
        ("CREATE TEMP TABLE t (a)", "read-only"),
        ("ATTACH '{folder}/other' AS other", "read-only"),
        ("VACUUM INTO '{folder}/other'", "read-only"),
        ("SELECT 1; DROP TABLE events", "several statements"),
        (" -- nothing", "empty"),
        ("SELECT * FROM event", "The tables are: events"),
        ('SELECT "usr" FROM events', "has id, user, body, time_ms"),
        ("SELEKT 1", "syntax error"),
        ("SELECT ?", "bindings"),
        ("SELECT CAST(x'ff' AS TEXT)", "not UTF-8"),
        ("SELECT body ->> 'a' FROM events", "malformed JSON"),
    ],
)
def test_wrong_query_is_refused_with_its_cause_and_changes_nothing(database, tmp_path, query, message):
    with pytest.raises(fifokv.sql.QueryError, match=message):
        database.execute(query.format(folder=tmp_path)).fetchall()
    assert database.execute("SELECT count(*) FROM events").fetchall() == [(1000,)]
    assert not list(tmp_path.iterdir())


def test_odd_names_stay_names_and_a_table_that_cannot_be_read_spoils_no_other(store, caplog):
    wide = {f"c{n}": int for n in range(70)}
    table = typed.table(store, 'a"; b', wide | {'x" y': str}, key="c0", ttl=timedelta(days=1))
    table.put({"c0": 1, "c69": 2, 'x" y': "z"})
    store.table("newer", TTL).set_metadata({"kind": "typed", "version": 2})
    store.table("Events", TTL)
    with fifokv.sql.connect(store) as database:
        assert database.execute("SELECT count(*) FROM events_").fetchall() == [(1000,)]
        assert database.execute('SELECT c69, "x"" y" FROM "a""; b"').fetchall() == [(2, "z")]
    assert "'newer' has typed format 2" in caplog.text


def test_missing_extra_is_named(store, monkeypatch):
    monkeypatch.delitem(sys.modules, "fifokv.sql.database", raising=False)
    monkeypatch.setitem(sys.modules, "apsw", None)
    with pytest.raises(fifokv.Error, match=r"SQL needs the sql extra.\n.*\[sql\]"):
        fifokv.sql.connect(store)
