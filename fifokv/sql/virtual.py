"""A source as one of SQLite's virtual tables. apsw dictates the names of the methods."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apsw
from xxhash import xxh3_64_intdigest

from fifokv.sql.conditions import AsNumber, Condition, is_exact, ranges_of
from fifokv.sql.newest import TIME, newest_batches
from fifokv.sql.source import MIN_INTEGER, Batch, Cells, Narrowing, Source, Value

_OPERATORS = {
    apsw.SQLITE_INDEX_CONSTRAINT_EQ: "=",
    apsw.SQLITE_INDEX_CONSTRAINT_LT: "<",
    apsw.SQLITE_INDEX_CONSTRAINT_LE: "<=",
    apsw.SQLITE_INDEX_CONSTRAINT_GT: ">",
    apsw.SQLITE_INDEX_CONSTRAINT_GE: ">=",
}
_LIMITS = (apsw.SQLITE_INDEX_CONSTRAINT_LIMIT, apsw.SQLITE_INDEX_CONSTRAINT_OFFSET)
_MOST_NEWEST = 100_000
_LAST_TRACKED = 63
"""SQLite has one bit for whether this column or any later one is used."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class _Choice(NamedTuple):
    conditions: tuple[Condition, ...]
    used: frozenset[str]


class VirtualTable:
    """It is its own module too, as each module makes one table."""

    def __init__(self, source: Source, as_number: AsNumber) -> None:
        self.source, self.as_number = source, as_number
        self.columns = list(source.columns)
        self.choices: list[_Choice] = []

    def Create(self, *_: object) -> tuple[str, VirtualTable]:
        columns = (f"{quoted(c.name)} {c.type}{' HIDDEN' * c.hidden}" for c in self.columns)
        return f"CREATE TABLE ignored({', '.join(columns)})", self

    Connect = Create

    def BestIndexObject(self, info: apsw.IndexInfo) -> bool:
        usable, awaited = self._conditions(info)
        offered: dict[str, Narrowing] = {}
        for condition in sorted(usable.values(), key=lambda condition: condition.operator == "="):
            offered[condition.column.name] = "equal" if condition.operator == "=" else "range"
        if awaited - offered.keys():
            return False  # An argument of the table comes from one that must be joined before it.
        numbers = info.colUsed
        used = frozenset(c.name for at, c in enumerate(self.columns) if min(at, _LAST_TRACKED) in numbers)
        plan = self.source.plan(offered, used)
        taken = {
            at: each
            for at, each in usable.items()
            if each.column.name in plan.narrowed
            and (each.operator == "=" or offered[each.column.name] == "range")
        }
        for place, (at, condition) in enumerate(taken.items(), 1):
            info.set_aConstraintUsage_argvIndex(at, place)
            info.set_aConstraintUsage_omit(at, condition.is_exact)
        limits = self._limits(info, taken) if plan.reads_values else []
        for place, at in enumerate(limits, len(taken) + 1):
            info.set_aConstraintUsage_argvIndex(at, place)
        if (choice := _Choice(tuple(taken.values()), used)) not in self.choices:
            self.choices.append(choice)
        info.idxNum, info.idxStr = self.choices.index(choice), plan.text + ", newest only" * bool(limits)
        info.estimatedCost, info.estimatedRows = float(plan.cost), max(1, int(plan.cost))
        return True

    def Open(self) -> Cursor:
        return Cursor(self)

    def Disconnect(self) -> None:
        """The store outlives the table, and whoever opened it closes it."""

    Destroy = Disconnect

    def _limits(self, info: apsw.IndexInfo, taken: dict[int, Condition]) -> list[int]:
        """The numbers of LIMIT and OFFSET, if the query wants the newest of just the rows that we give."""
        others = [at for at in range(info.nConstraint) if at not in taken or not taken[at].is_exact]
        are_limits = all(info.get_aConstraint_op(at) in _LIMITS for at in others)
        if not (are_limits and all(map(info.get_aConstraint_usable, others)) and info.nOrderBy):
            return []
        first = info.get_aOrderBy_iColumn(0)
        return others if first >= 0 and self.columns[first].name == TIME and info.get_aOrderBy_desc(0) else []

    def _conditions(self, info: apsw.IndexInfo) -> tuple[dict[int, Condition], set[str]]:
        """Those that can be used now, by their number, and the hidden columns whose values come later."""
        usable, awaited = {}, set()
        for at in range(info.nConstraint):
            operator, number = _OPERATORS.get(info.get_aConstraint_op(at)), info.get_aConstraint_iColumn(at)
            if operator is None or number < 0 or info.get_aConstraint_collation(at).upper() != "BINARY":
                continue
            column = self.columns[number]
            if info.get_aConstraint_usable(at):
                usable[at] = Condition(column, operator, is_exact(column, info.get_aConstraint_rhs(at)))
            elif column.hidden and operator == "=":
                awaited.add(column.name)
        return usable, awaited


class Cursor:
    __slots__ = ("_batch", "_batches", "_cells", "_row", "_size", "_table")

    def __init__(self, table: VirtualTable) -> None:
        self._table = table
        self._batches: Iterator[Batch] = iter(())
        self._cells: dict[int, Cells] = {}
        self._row = self._size = 0

    def Filter(self, number: int, _: str, values: Sequence[Any]) -> None:
        table = self._table
        conditions, used = table.choices[number]
        ranges = ranges_of(list(zip(conditions, values, strict=False)), table.as_number)
        limits = values[len(conditions) :]
        if ranges is None:
            self._batches = iter(())
        elif limits and all(type(limit) is int and 0 <= limit <= _MOST_NEWEST for limit in limits):
            self._batches = newest_batches(table.source, ranges, used, sum(limits))
        else:
            self._batches = table.source.batches(ranges, used)
        self._next_batch()

    def Eof(self) -> bool:
        return not self._size

    def Next(self) -> None:
        self._row += 1
        if self._row == self._size:
            self._next_batch()

    def Column(self, number: int) -> Value:
        cells = self._cells.get(number)
        if cells is None:
            cells = self._cells[number] = self._batch.column(self._table.columns[number].name)
        return cells[self._row]

    def Rowid(self) -> int:
        """The same for a row however it was found, since OR and FULL JOIN recognise rows by it."""
        columns = list(enumerate(self._table.columns))
        keys = [at for at, c in columns if c.is_key] or [at for at, c in columns if not c.hidden]
        return xxh3_64_intdigest(repr([self.Column(at) for at in keys]).encode()) + MIN_INTEGER

    def Close(self) -> None:
        self._batches = iter(())

    def _next_batch(self) -> None:
        self._row, self._size, self._cells = 0, 0, {}
        for batch in self._batches:
            if batch.size:
                self._batch, self._size = batch, batch.size
                return
