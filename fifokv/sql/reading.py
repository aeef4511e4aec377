"""Makes batches of rows whose keys are found first, and whose values are read only where SQLite needs them.

While SQLite asks for the values of most rows, they are read ahead, side by side. Once it does not, as under
a condition that few rows meet, each is read when it is asked for.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from itertools import islice
from typing import Any, NamedTuple

import fifokv
from fifokv.sql.source import Batch, Cells, Narrowing, Plan, Range, Value
from fifokv.table import Stamp

_FIRST_ROWS = 8
_MOST_ROWS = 1024
_AHEAD_BYTES = 8 * 2**20

Found = tuple[Any, ...]
"""The cells that are known without the value and, last, the key under which that is stored."""
Row = Mapping[str, Value]


class Search(NamedTuple):
    table: fifokv.Table
    found: Iterator[Found]
    known: Sequence[str]
    """The names of the first cells of each Found."""
    decode: Callable[[bytes], Row]
    """A value's cells."""


def batches(search: Search, ranges: Mapping[str, Range], used: Set[str]) -> Iterator[Batch]:
    """Applies all the ranges. Those on columns that are not known cost a read of each value."""
    found = search.found
    for at, name in enumerate(search.known):
        if name in ranges:
            found = _within(found, at, ranges[name])
    must_read = not ranges.keys() <= set(search.known)
    is_ahead, ahead_rows = must_read or not used <= set(search.known), _FIRST_ROWS
    while chunk := list(islice(found, ahead_rows if is_ahead else _MOST_ROWS)):
        rows = _Rows(search, chunk, ranges)
        if is_ahead:
            rows.read_all()
        yield Batch(len(rows.found), rows.column)
        is_ahead = must_read or 2 * len(rows.asked) >= len(rows.found)
        fitting = _AHEAD_BYTES // max(rows.largest_bytes, 1)
        ahead_rows = max(1, min(4 * ahead_rows, _MOST_ROWS, fitting)) if is_ahead else _FIRST_ROWS


def stamps_of(
    table: fifokv.Table, ranges: Mapping[str, Range], prefix: bytes = b""
) -> Iterator[tuple[bytes, Stamp]]:
    """For a query that no key or index narrows. Its time may."""
    if (span := ranges.get("time_ms")) is None:
        return table.scan_stamps(prefix)
    stamps = table.stamps_between(span.start, span.stop)
    return (pair for pair in stamps if pair[0].startswith(prefix)) if prefix else stamps


def without_keys(offered: Mapping[str, Narrowing]) -> str:
    """What `stamps_of` will do, for a plan's text."""
    return "by time" if "time_ms" in offered else "all keys"


def plan(route: str, cost: float, narrowed: Mapping[str, Narrowing], reads_values: bool) -> Plan:
    conditions = ", ".join(f"{name} {'=' if how == 'equal' else 'range'}" for name, how in narrowed.items())
    reads = "reads values" if reads_values else "reads no value"
    text = f"{route} ({conditions}), {reads}" if conditions else f"{route}, {reads}"
    return Plan(text, cost, narrowed.keys(), reads_values)


def _within(found: Iterator[Found], at: int, span: Range) -> Iterator[Found]:
    holds = span.holds
    return (cells for cells in found if holds(cells[at]))


class _Rows:
    def __init__(self, search: Search, found: list[Found], ranges: Mapping[str, Range]) -> None:
        self._search, self._ranges = search, ranges
        self._read: dict[int, Row] = {}
        self.found = found
        self.asked: set[int] = set()
        self.largest_bytes = 0

    def read_all(self) -> None:
        """Drops the rows that do not match, or have gone since they were found."""
        rows = zip(self.found, self._fetch(self.found), strict=True)
        kept = [(found, row) for found, row in rows if row is not None]
        self.found = [found for found, _ in kept]
        self._read = dict(enumerate(row for _, row in kept))

    def column(self, name: str) -> Cells:
        if name not in self._search.known:
            return _ValueCells(self, name)
        at = self._search.known.index(name)
        return [found[at] for found in self.found]

    def row(self, at: int) -> Row:
        self.asked.add(at)
        if at not in self._read:
            [row] = self._fetch([self.found[at]])
            if row is None:
                raise fifokv.Error("A row expired or changed while the query was reading it. Run it again.")
            self._read = {at: row}  # SQLite never goes back.
        return self._read[at]

    def _fetch(self, found: list[Found]) -> list[Row | None]:
        values, decode = self._search.table.get_many([cells[-1] for cells in found]), self._search.decode
        self.largest_bytes = max([self.largest_bytes, *map(len, filter(None, values))])
        rows = [None if value is None else decode(value) for value in values]
        for name, span in self._ranges.items():
            rows = [row if row is None or name not in row or span.holds(row[name]) else None for row in rows]
        return rows


class _ValueCells:
    def __init__(self, rows: _Rows, name: str) -> None:
        self._row, self._name = rows.row, name

    def __getitem__(self, at: int) -> Value:
        return self._row(at)[self._name]
