"""Turns comparisons into ranges, by SQLite's rules for comparing values of different types."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fifokv.sql.source import MAX_INTEGER, MIN_INTEGER, Column, Range, Value, successor

NUMERIC = ("INTEGER", "REAL")

AsNumber = Callable[[str], Value]
"""The number that SQLite reads in a text, or else the text."""


class Condition(NamedTuple):
    column: Column
    operator: str  # =, <, <=, > or >=
    is_exact: bool
    """Whether any value that it may get makes a range, so that SQLite need not check it again."""


def is_exact(column: Column, literal: object) -> bool:
    """`literal` is None for a parameter or an expression, whose type is not known yet."""
    if column.type in NUMERIC:
        return True
    return isinstance(literal, str | int if column.type == "TEXT" else bytes)


def ranges_of(pairs: list[tuple[Condition, Value]], as_number: AsNumber) -> dict[str, Range] | None:
    """None if no row can match."""
    ranges: dict[str, Range] = {}
    for condition, value in pairs:
        column = condition.column
        if value is None:
            return None
        if column.type in NUMERIC:
            edges = _numeric_edges(column, as_number(value) if isinstance(value, str) else value)
        else:
            value = str(value) if condition.is_exact and isinstance(value, int) else value
            # A number from another column equals '42', but '042' too. SQLite is left to sort that out.
            if not isinstance(value, str if column.type == "TEXT" else bytes):
                continue
            edges = value, successor(value)
        span = _narrowed(ranges.get(column.name, Range()), condition.operator, *edges)
        if span is None:
            return None
        ranges[column.name] = span
    return ranges


def _numeric_edges(column: Column, value: Value) -> tuple[Any, Any]:
    """The column's least possible value that is not below this one, and its least that is above."""
    if not isinstance(value, int | float):
        return None, None  # Text and blobs are greater than every number.
    least: int | float
    if column.type == "REAL":
        least = float(value) if float(value) >= value else successor(float(value))
    elif value > MAX_INTEGER:
        return None, None
    else:
        least = math.ceil(max(value, MIN_INTEGER))
    return least, least if least > value else successor(least)


def _narrowed(span: Range, operator: str, least: Any, above: Any) -> Range | None:
    starts, stops = [span.start], [span.stop]
    if operator in ("=", ">=", ">"):
        starts.append(above if operator == ">" else least)
        if starts[-1] is None:
            return None
    if operator in ("=", "<=", "<"):
        stops.append(least if operator == "<" else above)
    start = max((edge for edge in starts if edge is not None), default=None)
    stop = min((edge for edge in stops if edge is not None), default=None)
    if start is not None and stop is not None and start >= stop:
        return None
    return Range(start, stop, span.is_single or operator == "=")
