"""A typed table with an index, and SQL on it, beside SQLite on its own file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

import apsw

import fifokv
import fifokv.sql
from benchmarks.features.contest import Contest, Contestant, expect
from benchmarks.features.traffic import Fields, Traffic
from fifokv import typed

_ROWS = 5_000
_BATCH = 1_000
_COLUMNS = {"request_id": str, "user": str, "country": str, "age": int, "score": float}
_LOOKUP = "SELECT request_id, age FROM t WHERE user = ? ORDER BY 1"
_GROUPS = "SELECT country, count(*), sum(age) FROM t WHERE score < 0.5 GROUP BY 1"

Queries = Sequence[tuple[str, tuple[str, ...]]]


def _load_ours(folder: Path, rows: Sequence[Fields]) -> None:
    with fifokv.open(folder / "fifokv") as store:
        table = typed.table(store, "t", _COLUMNS, key="request_id", index=["user"], ttl=timedelta(days=1))
        for first in range(0, len(rows), _BATCH):
            table.put_many(rows[first : first + _BATCH])


def _load_sqlite(folder: Path, rows: Sequence[Fields]) -> None:
    with closing(apsw.Connection(str(folder / "sqlite"))) as database:
        database.pragma("journal_mode", "wal")
        database.pragma("synchronous", "normal")
        database.execute(
            "CREATE TABLE t (request_id TEXT PRIMARY KEY, user TEXT, country TEXT, age INTEGER, score REAL)"
            " WITHOUT ROWID; CREATE INDEX by_user ON t (user)"
        )
        insert = f"INSERT OR REPLACE INTO t VALUES ({', '.join(f':{name}' for name in _COLUMNS)})"
        for first in range(0, len(rows), _BATCH):
            with database:
                database.executemany(insert, rows[first : first + _BATCH])


def _ask(folder: Path, queries: Queries, *, ours: bool) -> list[list[Any]]:
    database = fifokv.sql.connect(folder / "fifokv") if ours else apsw.Connection(str(folder / "sqlite"))
    with closing(database):
        return [list(database.execute(query, parameters)) for query, parameters in queries]


def typed_tables(scale: int, folder: Path) -> Iterator[Contest]:
    rows = [{name: request[name] for name in _COLUMNS} for request in Traffic(_ROWS * scale).requests]
    _load_ours(folder, rows)
    _load_sqlite(folder, rows)
    lookups: Queries = [(_LOOKUP, (row["user"],)) for row in rows[::50]]
    expected = _ask(folder, lookups, ours=False)

    def loading(load: Callable[[Path, Sequence[Fields]], None], ours: bool) -> Contestant:
        return Contestant(
            lambda at: load(at, rows),
            lambda at, _: expect("the rows", _ask(at, lookups, ours=ours), expected),
        )

    features = {"typed table, loading": loading(_load_ours, True)}
    yield Contest(len(rows), "SQLite", loading(_load_sqlite, False), features)
    yield _asking("SQL, 1 row in 50 by index", folder, lookups, len(rows))
    yield _asking("SQL, GROUP BY over all rows", folder, [(_GROUPS, ())], len(rows))


def _asking(name: str, folder: Path, queries: Queries, count: int) -> Contest:
    expected = _ask(folder, queries, ours=False)

    def contestant(ours: bool) -> Contestant:
        return Contestant(
            lambda _: _ask(folder, queries, ours=ours), lambda _, got: expect("the answer", got, expected)
        )

    return Contest(count, "SQLite", contestant(False), {name: contestant(True)})


SUITES = {"typed-tables": typed_tables}
