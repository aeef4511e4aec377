"""Points in memory, as columns. A field lists the rows that have it, so absent ones cost nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Takes a field's name, its values and where each group of them starts. Returns one value a group.
Reduce = Callable[[str, Array, Array], Array]

NOTHING: Array = np.empty(0, np.int64)


class Field(NamedTuple):
    rows: Array  # ascending
    values: Array


@dataclass(frozen=True)
class Points:
    series: Array
    times_ms: Array
    fields: dict[str, Field]

    def __len__(self) -> int:
        return len(self.series)

    def column(self, name: str, absent: object) -> Array:
        """A value for each row."""
        rows, values = self.fields.get(name) or (NOTHING, NOTHING)
        if len(rows) == len(self):
            return values
        column = np.full(len(self), absent)
        column[rows] = values
        return column

    def only(self, names: Iterable[str]) -> Points:
        return Points(self.series, self.times_ms, {n: self.fields[n] for n in names if n in self.fields})

    def take(self, order: Array) -> Points:
        fields, every_row = {}, np.arange(len(order))
        for name, (rows, values) in self.fields.items():
            if len(rows) == len(self):
                fields[name] = Field(every_row, values[order])
                continue
            places = np.full(len(self), -1)
            places[rows] = np.arange(len(rows))
            places = places[order]
            if len(kept := np.flatnonzero(places >= 0)):
                fields[name] = Field(kept, values[places[kept]])
        return Points(self.series[order], self.times_ms[order], fields)

    def where(self, mask: Array) -> Points:
        if mask.all():
            return self
        rows = mask.nonzero()[0]
        is_one_piece = len(rows) and rows[-1] - rows[0] < len(rows)
        return self.cut(rows[0], rows[-1] + 1) if is_one_piece else self.take(rows)

    def cut(self, start: int, stop: int) -> Points:
        fields = {}
        for name, (rows, values) in self.fields.items():
            first, last = rows.searchsorted((start, stop))
            if first < last:
                fields[name] = Field(rows[first:last] - start, values[first:last])
        return Points(self.series[start:stop], self.times_ms[start:stop], fields)

    def by_slice(self, slice_ms: int) -> dict[int, Points]:
        if not len(self):
            return {}
        slices = self.times_ms // slice_ms
        order = slices.argsort(kind="stable")
        points, slices = self.take(order), slices[order]
        bounds = [*starts_of(slices).tolist(), len(self)]
        return {int(slices[start]): points.cut(start, stop) for start, stop in pairwise(bounds)}


def starts_of(*keys: Array) -> Array:
    """The rows at which any of the keys changes, and the first."""
    is_first = np.zeros(len(keys[0]), bool)
    is_first[:1] = True
    for key in keys:
        is_first[1:] |= key[1:] != key[:-1]
    return is_first.nonzero()[0]


def keep_last(name: str, values: Array, starts: Array) -> Array:
    lasts: Array = values[np.append(starts[1:], len(values)) - 1]
    return lasts


def merged(parts: Sequence[Points], reduce: Reduce = keep_last) -> Points:
    """One row for each series and time, in that order. `reduce` sees values in the order of the parts."""
    points = joined(parts)
    # A series mostly comes in time order, and then this much cheaper sort is all that it takes.
    points = points.take(points.series.argsort(kind="stable"))
    series, times_ms = points.series, points.times_ms
    if ((times_ms[1:] < times_ms[:-1]) & (series[1:] == series[:-1])).any():
        points = points.take(np.lexsort((times_ms, series)))
    return collapsed(points, reduce)


def collapsed(points: Points, reduce: Reduce) -> Points:
    """Makes one row of neighbours that have the same series and time."""
    starts = starts_of(points.series, points.times_ms)
    if len(starts) == len(points):
        return points
    fields = {}
    for name, (rows, values) in points.fields.items():
        filled, firsts = np.arange(len(starts)), starts
        if len(rows) < len(points):
            firsts = rows.searchsorted(starts)
            filled = np.flatnonzero(np.diff(firsts, append=len(rows)))
        fields[name] = Field(filled, reduce(name, values, firsts[filled]))
    return Points(points.series[starts], points.times_ms[starts], fields)


def joined(parts: Sequence[Points]) -> Points:
    if len(parts) < 2:
        return parts[0] if parts else Points(NOTHING, NOTHING, {})
    pieces: dict[str, list[Field]] = {}
    size = 0
    for part in parts:
        for name, (rows, values) in part.fields.items():
            pieces.setdefault(name, []).append(Field(rows + size, values))
        size += len(part)
    return Points(
        np.concatenate([part.series for part in parts]),
        np.concatenate([part.times_ms for part in parts]),
        {name: Field(*map(np.concatenate, zip(*each, strict=True))) for name, each in pieces.items()},
    )
