"""Aggregates points by time bucket and by tags, a part at a time."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from fifokv.series.index import SeriesIndex
from fifokv.series.points import Array, Field, Points, collapsed, merged
from fifokv.series.schema import POINTS

Aggregate = Literal["avg", "sum", "min", "max", "count"]

_COUNT = "\0"  # Before a field's name, for the number of its values. No field can be named so.
_UFUNCS: dict[Aggregate, np.ufunc] = {"min": np.minimum, "max": np.maximum}
_MOST_PARTS = 1024


def leaders_of(index: SeriesIndex, series: Array, tags: Iterable[str]) -> Array:
    """For each series, the first of those that have the same values of these tags."""
    groups = firsts = np.zeros(len(series), np.int64)
    for tag in tags:
        codes, values = index.codes(tag, series)
        _, firsts, groups = np.unique(groups * len(values) + codes, return_index=True, return_inverse=True)
    return series[firsts[groups]]


def aggregate(
    parts: Iterable[Points], series: Array, leaders: Array, width_ms: int, how: Aggregate
) -> Points:
    """One row for each leader and bucket. The field POINTS has the number of its points."""

    def reduce(name: str, values: Array, starts: Array) -> Array:
        is_count = name == POINTS or name.startswith(_COUNT)
        return (np.add if is_count else _UFUNCS.get(how, np.add)).reduceat(values, starts)

    totals: list[Points] = []
    unmerged = 0
    for part in parts:
        # A part is in series and time order, so this shrinks it without a sort.
        part = collapsed(Points(part.series, part.times_ms // width_ms, _terms(part, how)), reduce)
        totals.append(Points(leaders[series.searchsorted(part.series)], part.times_ms, part.fields))
        unmerged += len(part)
        if len(totals) > _MOST_PARTS or unmerged > max(len(totals[0]), 2**20):
            totals, unmerged = [merged(totals, reduce)], 0
    total = merged(totals, reduce)
    return Points(total.series, total.times_ms * width_ms, _results(total.fields, how))


def _terms(part: Points, how: Aggregate) -> dict[str, Field]:
    ones = np.ones(len(part), np.int64)
    terms = {POINTS: Field(np.arange(len(part)), ones)}
    for name, (rows, values) in part.fields.items():
        if how == "count":
            terms[name] = Field(rows, ones[: len(rows)])
        elif how in _UFUNCS:
            terms[name] = Field(rows, values)
        elif values.dtype != object:
            terms[name] = Field(rows, values.astype(np.float64, copy=False))  # Integers could overflow.
            if how == "avg":
                terms[_COUNT + name] = Field(rows, ones[: len(rows)])
    return terms


def _results(terms: dict[str, Field], how: Aggregate) -> dict[str, Field]:
    names = [name for name in terms if not name.startswith(_COUNT)]
    return {
        name: Field(terms[name].rows, terms[name].values / terms[_COUNT + name].values)
        if how == "avg" and name != POINTS
        else terms[name]
        for name in names
    }
