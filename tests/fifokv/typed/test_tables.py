from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

import fifokv
from fifokv import typed

COLUMNS = {"id": int, "email": str, "country": str, "score": float}
DAY = timedelta(days=1)


@pytest.fixture
def store(memory_path):
    with fifokv.open(memory_path, buffer_bytes=2**20, file_bytes=4096) as opened:
        yield opened


@pytest.fixture
def users(store):
    table = typed.table(store, "users", COLUMNS, key="id", unique=["email"], index=["country"], ttl=DAY)
    table.put_many([{"id": 1, "email": "a", "country": "de"}, {"id": 2, "email": "b", "country": "de"}])
    return table


def ids(table, **values):
    return sorted(row["id"] for row in table.find(**values))


def test_schema_and_indexes_are_stored_and_follow_updates_and_deletes(store, users):
    users.put_many([{"id": 1, "email": "a", "country": "fr", "score": 3}, {"id": 3, "country": "fr"}])
    users.delete(2)
    store.close()
    with fifokv.open(store.path, read_only=True) as reopened:
        users = typed.table(reopened, "users")
        assert (ids(users, country="de"), ids(users, country="fr"), ids(users, score=3)) == ([], [1, 3], [1])
        assert list(users.get(1).values())[:4] == [1, "a", "fr", 3.0]
        assert users.get(2) is None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": 4, "email": "a"}, "unique index on 'email' of table 'users'.* 'a'"),
        ({"id": 4, "email": "new"}, "unique index on 'email'.* 'new'"),
        ({"id": "4"}, "'id' of table 'users' takes an int.* str '4'"),
        ({"id": 2**63}, "64 bits"),
        ({"id": 4, "email": "\ud800"}, "'email'.* valid text"),
        ({"id": 4, "time_ms": 1.5}, "'time_ms'"),
        ({"id": 4, "age": 1}, "no column 'age'"),
        ({"email": "d"}, "'id' is in the key"),
        ({"id": 4, "country": "x" * 70_000}, "index on 'country'"),
    ],
)
def test_clash_is_refused_by_name_and_nothing_of_its_batch_is_written(users, row, message):
    before = list(users.raw.scan())
    with pytest.raises((typed.Clash, ValueError), match=message):
        users.put_many([{"id": 3, "email": "new"}, row])
    assert list(users.raw.scan()) == before


def test_numpy_numbers_are_numbers(users):
    users.put({"id": np.int64(3), "score": np.float32(1.5)})
    assert users.get(3)["score"] == 1.5


def test_unique_value_is_free_once_its_row_changes_goes_or_expires(users):
    users.put_many([{"id": 1, "email": "c"}, {"id": 3, "email": "a"}, {"id": 4}, {"id": 5}])
    users.delete(2)
    users.put_many([{"id": 6, "email": "b"}, {"id": 7, "email": "old", "time_ms": 0}])
    users.put({"id": 8, "email": "old"})
    assert [ids(users, email=email) for email in ("a", "b", "c", "old")] == [[3], [6], [1], [8]]


def test_only_one_of_many_threads_gets_a_unique_value(store, users):
    def claim(number):
        try:
            typed.table(store, "users").put({"id": 100 + number, "email": f"wanted-{number // 4}"})
        except typed.Clash:
            return False
        return True

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(claim, range(80))) == 20


def test_every_first_part_of_a_batch_leaves_the_index_true(store, monkeypatch):
    """A kill keeps any first part."""
    put_many = fifokv.Table.put_many
    for kept in range(7):
        settings = {"key": "id", "index": ["email", "country"], "ttl": DAY, "own_clock": True}
        table = typed.table(store, f"t{kept}", COLUMNS, **settings)
        table.put({"id": 1, "email": "a", "country": "de", "time_ms": 2 * 86_400_000})

        def cut(raw, items, times_ms, tags, kept=kept):
            put_many(raw, items[:kept], times_ms=times_ms[:kept], tags=tags[:kept])

        with monkeypatch.context() as patch:
            patch.setattr(fifokv.Table, "put_many", cut)
            table.put_many({"id": n, "email": "a", "country": "fr", "time_ms": 0} for n in (1, 2))
        for now_ms in (0, 2 * 86_400_000):
            table.raw.set_clock(now_ms)
            for column, value in [("email", "a"), ("country", "de"), ("country", "fr")]:
                assert list(table.find(**{column: value})) == [r for r in table.find() if r[column] == value]


def test_column_and_index_are_added_to_rows_that_exist(store, users):
    typed.table(store, "users", COLUMNS | {"age": int}, index=[("country", "age")])
    users.put({"id": 3, "country": "de", "age": 30})
    assert (ids(users, country="de"), ids(users, country="de", age=30)) == ([1, 2, 3], [3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unique": ["country"]}, "unique index on 'country'.* 'de'"),
        ({"columns": COLUMNS | {"score": int}}, "REAL column 'score'"),
        ({"columns": COLUMNS | {"ID": int}}, "Rename column 'ID'"),
        ({"columns": COLUMNS | {"tags": list}}, "'tags' must be int, float"),
        ({"key": "email"}, "has the key"),
        ({"index": ["city"]}, "no column 'city'"),
    ],
)
def test_schema_that_does_not_fit_is_refused_and_the_stored_one_stays(store, users, changes, message):
    before = users.schema
    with pytest.raises((typed.Clash, ValueError, TypeError), match=message):
        typed.table(store, "users", **changes)
    assert users.schema == before


def test_plain_table_is_not_taken_over(store):
    store.table("plain", DAY).put(b"k", b"v")
    with pytest.raises(typed.Clash, match="'plain' is not a typed table"):
        typed.table(store, "plain", COLUMNS, key="id")


def test_lost_index_entries_are_rebuilt(users):
    users.raw.delete_many([key for key, _ in users.raw.scan_stamps(b"i")])
    assert ids(users, country="de") == []
    users.rebuild_indexes()
    assert (ids(users, country="de"), ids(users, email="b")) == ([1, 2], [2])


def test_index_entries_go_with_their_files(store):
    table = typed.table(store, "t", COLUMNS, key="id", index=["country"], ttl=DAY, own_clock=True)
    table.put_many({"id": n, "country": "de", "time_ms": 0} for n in range(200))
    table.raw.set_clock(2 * 86_400_000)
    table.raw.expire()
    assert (store.stats().files, ids(table, country="de")) == (0, [])


def test_stored_bytes_are_those_of_format_1(store):
    columns = {"k": str, "n": int, "x": float}
    table = typed.table(store, "t", columns, key="k", index=[("x", "n")], ttl=DAY)
    table.put({"k": "a\0", "n": -1, "x": 1.0})
    assert [(key.hex(), value.hex()) for key, value in table.raw.scan()] == [
        ("6900020002000101bff0000000000000017fffffffffffffff016100ff0000", ""),
        ("72016100ff0000", "93a26100ffcb3ff0000000000000"),
    ]
