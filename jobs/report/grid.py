"""The history of one period, as arrays with a row for each series and a column for each bucket of time."""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fifokv.series import SeriesTable
from fifokv.series.buckets import aggregate, leaders_of
from fifokv.series.points import Array, starts_of
from fifokv.series.schema import METRIC
from pipeline.quality.summary import MINUTE_MS

_MOST_BUCKETS = 150
_WIDTHS_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)

Tags = tuple[tuple[str, str | None], ...]


class Period(NamedTuple):
    start_ms: int
    stop_ms: int
    width_ms: int

    @classmethod
    def of(cls, start_ms: int, stop_ms: int) -> Period:
        needed = (stop_ms - start_ms) / _MOST_BUCKETS / MINUTE_MS
        minutes = next((width for width in _WIDTHS_MINUTES if width >= needed), 1440 * int(needed / 1440 + 1))
        return cls(start_ms, stop_ms, minutes * MINUTE_MS)

    @property
    def edges_ms(self) -> Array:
        """Buckets start at round times, so the first and the last may be short."""
        first_ms = self.start_ms - self.start_ms % self.width_ms
        return np.arange(first_ms, self.stop_ms + self.width_ms, self.width_ms).clip(
            self.start_ms, self.stop_ms
        )


class Grouping:
    """The slices that some of the tags make."""

    def __init__(self, grid: Grid, tags: tuple[str, ...]) -> None:
        self._grid, self.tags = grid, tags
        self._leaders = leaders_of(grid.index, grid.series, (METRIC, *tags))
        self._order = self._leaders.argsort(kind="stable")
        self._starts = starts_of(self._leaders[self._order])

    def totals(self, sums: Array) -> Array:
        return np.add.reduceat(sums[self._order], self._starts)

    def members(self, number: int) -> Array:
        return np.equal(self._leaders, self._leader(number))

    def name(self, number: int) -> Tags:
        return tuple((tag, self._grid.index.values(tag, self._leader(number))[0]) for tag in self.tags)

    def _leader(self, number: int) -> Array:
        return self._leaders[self._order[self._starts[[number]]]]


class Grid:
    """Of one metric, whose name is also that of the field which counts its records."""

    def __init__(self, table: SeriesTable, metric: str, period: Period) -> None:
        self._table, self.index, self._metric, self.period = table, table.index, metric, period
        self.series = self.index.select({METRIC: metric})
        [counts] = self.sums(metric)
        is_seen = counts.any(axis=1)
        self.series, self.counts = self.series[is_seen], counts[is_seen]
        self.tags = tuple(tag for tag in table.schema.tags if self.index.codes(tag, self.series)[0].any())

    @cached_property
    def groupings(self) -> list[Grouping]:
        """All the traffic first, then by one tag, by two and by all."""
        sizes = sorted({0, 1, 2, len(self.tags)})
        return [Grouping(self, tags) for size in sizes for tags in combinations(self.tags, size)]

    def sums(self, *fields: str, period: Period | None = None) -> list[Array]:
        period = period or self.period
        points = self._table.read(self.series, fields, period.start_ms, period.stop_ms)
        totals = aggregate(points, self.series, self.series, period.width_ms, "sum")
        columns = totals.times_ms // period.width_ms - period.start_ms // period.width_ms
        arrays = [np.zeros((len(self.series), len(period.edges_ms) - 1)) for _ in fields]
        for name, array in zip(fields, arrays, strict=True):
            array[self.series.searchsorted(totals.series), columns] = totals.column(name, 0.0)
        return arrays


def ratio(above: Array, below: Array) -> Array:
    """NaN where there is nothing below."""
    return np.divide(above, below, out=np.full(np.broadcast(above, below).shape, np.nan), where=below > 0)  # type: ignore[no-any-return]
