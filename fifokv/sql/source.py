"""How a kind of table plugs into SQL. Nothing here needs apsw.

A table whose metadata has {"kind": NAME} is read through `source(store, table)` in the module that `KINDS`
names. One whose metadata has "part_of" serves another table, and SQL does not list it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal, NamedTuple, Protocol

KINDS = {"typed": "fifokv.typed.source", "series": "fifokv.series.source"}
MIN_INTEGER, MAX_INTEGER = -(2**63), 2**63 - 1

Value = int | float | str | bytes | None
SqlType = Literal["INTEGER", "REAL", "TEXT", "BLOB"]
Narrowing = Literal["equal", "range"]


class Column(NamedTuple):
    name: str
    type: SqlType
    hidden: bool = False
    """Left out of `SELECT *`. Hidden columns, in order, are also the arguments of `FROM name(...)`."""
    is_key: bool = False
    """The key columns tell rows apart, for OR and FULL JOIN, used or not. With none, all visible ones do."""


class Range(NamedTuple):
    """The values with start <= value < stop, both of the column's type. None is an open end."""

    start: Any = None
    stop: Any = None
    is_single: bool = False
    """Whether `start` is the only value in it."""

    @classmethod
    def of(cls, value: Any) -> Range:
        """The range of one value."""
        return cls(value, successor(value), is_single=True)

    def holds(self, value: Value) -> bool:
        if value is None:
            return False
        return (self.start is None or self.start <= value) and (self.stop is None or value < self.stop)


def successor(value: Any) -> Any:
    """The least value of the same type that is greater, or None if there is none."""
    if isinstance(value, float):
        return math.nextafter(value, math.inf) if value < math.inf else None
    if isinstance(value, int):
        return value + 1 if value < MAX_INTEGER else None
    return value + ("\0" if isinstance(value, str) else b"\0")


def shape_of(ranges: Mapping[str, Range]) -> dict[str, Narrowing]:
    return {name: "equal" if span.is_single else "range" for name, span in ranges.items()}


def free_name(name: str, taken: Iterable[str]) -> str:
    """A name that is taken gets an underscore after it. SQL's names ignore case."""
    lowered = {each.lower() for each in taken}
    while name.lower() in lowered:
        name += "_"
    return name


class Plan(NamedTuple):
    text: str
    """What EXPLAIN shows."""
    cost: float
    """About how many rows it visits. SQLite orders a join by this."""
    narrowed: Set[str]
    """The columns whose ranges `batches` applies exactly. SQLite checks every other condition."""
    reads_values: bool = False
    """Whether its rows cost far more than their `time_ms`, which is never null and can be narrowed."""


class Cells(Protocol):
    def __getitem__(self, row: int, /) -> Value: ...


class Batch(NamedTuple):
    size: int
    column: Callable[[str], Cells]
    """Called at most once for a column, and only when SQLite asks for it. A count asks for none."""


class Source(Protocol):
    @property
    def columns(self) -> Sequence[Column]: ...

    def plan(self, offered: Mapping[str, Narrowing], used: Set[str]) -> Plan:
        """How it would answer a query that names the `used` columns and has conditions on the `offered`."""

    def batches(self, ranges: Mapping[str, Range], used: Set[str]) -> Iterator[Batch]:
        """The rows within all the ranges, in any order. `IN` calls this once for each value.

        The ranges are those of a plan's `narrowed`, less any whose value has another type than its column.
        Raise fifokv.Error or ValueError to refuse the query with a message.
        """
