"""Each way into a series table, and SQL on it, beside SQLite on its own file."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any

import fifokv
import fifokv.sql
from benchmarks.features.contest import Contest, Contestant, expect, run_program
from benchmarks.points import Fleet
from fifokv.series import Point, open_table

_HOSTS, _STEPS = 100, 200
_BATCH = 1_000
_TAGS = ("host", "region", "service")
_TOTALS = "SELECT count(*), sum(value) FROM t"
_GROUPS = "SELECT time_ms / 600000 * 600000, max(value) FROM t WHERE region = 'r3' GROUP BY 1"
_BUCKETS = "SELECT time_ms, value FROM t('10m', 'max') WHERE region = 'r3' ORDER BY 1"

Row = tuple[str, str, str, int, float]  # the tags, the time in milliseconds and the value


def _load_sqlite(folder: Path, rows: Sequence[Row]) -> None:
    with closing(sqlite3.connect(folder / "sqlite")) as database:
        database.executescript(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = normal; CREATE TABLE t (host, region, service,"
            " time_ms, value, PRIMARY KEY (region, service, host, time_ms)) WITHOUT ROWID"
        )
        for first in range(0, len(rows), _BATCH):
            with database:
                database.executemany("REPLACE INTO t VALUES (?, ?, ?, ?, ?)", rows[first : first + _BATCH])


def _write(folder: Path, rows: Sequence[Row]) -> None:
    with fifokv.open(folder / "store") as store:
        table = open_table(store, "t", timedelta(days=36_500))
        for first in range(0, len(rows), _BATCH):
            table.write(
                Point("cpu", dict(zip(_TAGS, row[:3], strict=True)), row[3], {"value": row[4]})
                for row in rows[first : first + _BATCH]
            )


def _ask(folder: Path, query: str) -> list[Any]:
    """Whichever of the two the folder has."""
    path = folder / "sqlite"
    database = sqlite3.connect(path) if path.exists() else fifokv.sql.connect(folder / "store")
    with closing(database):
        return list(database.execute(query))


def time_series(scale: int, folder: Path) -> Iterator[Contest]:
    fleet = Fleet(_HOSTS, _STEPS * scale)
    hosts = fleet.hosts
    rows: list[Row] = [
        (*host, time_s * 1000, value)
        for time_s, values, _ in fleet.readings()
        for host, value in zip(hosts, values, strict=True)
    ]

    def loading(load: Callable[[Path], object]) -> Contestant:
        def check(at: Path, _: object) -> None:
            [(count, total)] = _ask(at, _TOTALS)
            is_right = math.isclose(total, sum(row[4] for row in rows))
            expect("the count, and whether the sum is right", (count, is_right), (len(rows), True))

        return Contestant(load, check)

    def loading_lines(name: str, form: str, *templates: str) -> Contestant:
        lines = (templates[at % len(templates)].format(*row) + "\n" for at, row in enumerate(rows))
        (path := folder / name).write_text("".join(lines))
        return loading(
            lambda at: run_program(at, "fifokv", "load", "store", "--table=t", "--format", form, path)
        )

    line = "cpu,host={0},region={1},service={2} value={4}"
    features = {
        "series, load line protocol": loading_lines("alike", "line", line + " {3}"),
        "series, load lines of mixed fields": loading_lines(
            "mixed", "line", line + " {3}", line + ",up=t {3}"
        ),
        "series, load put lines": loading_lines(
            "put", "opentsdb", "put cpu {3} {4} host={0} region={1} service={2}"
        ),
        "series, write from Python": loading(lambda at: _write(at, rows)),
    }
    yield Contest(len(rows), "SQLite, from tuples", loading(lambda at: _load_sqlite(at, rows)), features)

    _load_sqlite(folder, rows)
    _write(ours := folder / "ours", rows)
    expected = _ask(folder, _GROUPS)

    def asking(where: Path, query: str) -> Contestant:
        return Contestant(lambda _: _ask(where, query), lambda _, got: expect("the answer", got, expected))

    features = {"series, buckets": asking(ours, _BUCKETS), "series, GROUP BY": asking(ours, _GROUPS)}
    yield Contest(len(rows), "SQLite", asking(folder, _GROUPS), features)


SUITES = {"time-series": time_series}
