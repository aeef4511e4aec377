"""Adds summaries into the series table `quality`, each once.

A write holds the new totals of the minutes that changed, with a bookmark of the summaries that are in
them. The two are stored in one step, so after a crash the totals are those of the bookmark.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import groupby

import msgspec
import numpy as np

import fifokv
from fifokv.series import Point, Refused, open_table
from fifokv.series.batch import Batch, series_key
from fifokv.series.index import Key, terms_of
from fifokv.series.schema import METRIC
from pipeline.job import Monitor
from pipeline.quality.measures import Measure, measures_of, sums_among
from pipeline.quality.summary import EXAMPLES, MINUTE_MS, SliceLimit, Summary

log = logging.getLogger(__name__)

TABLE = "quality"
_HOUR_MS = 3_600_000
_DAY_MS = 86_400_000
_FULL_SUMS = 500_000
_LIMITS_KEPT = 64

_Sums = dict[str, float]


class Bookmark(msgspec.Struct):
    topic_id: str = ""
    offset: int = 0  # the next to read
    places: dict[str, tuple[int, int]] = {}  # by commit log, of the last summary that was added


class History:
    def __init__(self, store: fifokv.Store, monitor: Monitor) -> None:
        self._monitor = monitor
        # Each day may have slices of its own, and a series stays for up to an eighth of the TTL longer.
        most_series = (monitor.max_slices + 2) * (2 * monitor.ttl_ms // _DAY_MS + 3)
        ttl = timedelta(milliseconds=monitor.ttl_ms)
        self._table = open_table(store, TABLE, ttl, max_series=min(most_series, 10**9))
        self.bookmark = msgspec.json.decode(self._table.bookmark or b"{}", type=Bookmark)
        self._added: dict[tuple[int, Key], _Sums] = {}
        self._sum_count = 0
        self._limits: dict[tuple[int, tuple[str, ...]], SliceLimit] = {}
        self._left_out: set[str] = set()

    @property
    def is_full(self) -> bool:
        return self._sum_count >= _FULL_SUMS or len(self._limits) > _LIMITS_KEPT

    def add(self, summary: Summary) -> bool:
        """False for one that has been added before."""
        if summary.place <= self.bookmark.places.get(summary.log, (-1, 0)):
            return False
        self.bookmark.places[summary.log] = summary.place
        for row in summary.rows:
            values = self._limit(row.minute_ms // _DAY_MS, summary.tags).admit(row.slice) if row.slice else ()
            tags = (
                (tag, value) for tag, value in zip(summary.tags, values, strict=False) if value is not None
            )
            sums = self._added.setdefault((row.minute_ms, series_key(row.metric, tags)), defaultdict(float))
            known = len(sums)
            for name, amount in row.sums.items():
                sums[name] += amount
            self._sum_count += len(sums) - known
        return True

    def save(self) -> None:
        batch = self._table.batch()
        for cell, name, amount in self._stored():
            self._added[cell][name] += amount
        self._add_columns(batch)
        measures = measures_of(batch.schema.fields)
        for (minute_ms, key), sums in self._added.items():
            tags, given = dict(terms_of(key)), sums | _ratios(sums, measures)
            fields = {name: value for name, value in given.items() if name not in self._left_out}
            try:
                batch.add_point(Point(tags.pop(METRIC), tags, minute_ms / 1000, fields))
            except Refused as error:
                log.warning("The history leaves out a minute of %s: %s", tags, error)
        self._table.write_batch(batch, msgspec.json.encode(self.bookmark))
        self._table.flush()
        self._added, self._sum_count = {}, 0
        if len(self._limits) > _LIMITS_KEPT:
            self._limits.clear()

    def _add_columns(self, batch: Batch) -> None:
        """One name that cannot be a column must not cost the others their history."""
        names = dict.fromkeys(name for sums in self._added.values() for name in sums)
        for name in (*names, *(measure.column for measure in measures_of(names))):
            try:
                if name not in self._left_out:
                    batch.schema = batch.schema.extended(self._monitor.tags, {name: "float"})
            except Refused as error:
                log.warning("The history leaves out a column: %s", error)
                self._left_out.add(name)

    def _stored(self) -> Iterator[tuple[tuple[int, Key], str, float]]:
        """The totals so far of the minutes that are being added to."""
        table, ids = self._table, self._table.index.ids
        known = sorted(cell for cell in self._added if cell[1] in ids)
        # An hour at a time, so that one straggler does not have all the time in between read.
        for _, group in groupby(known, lambda cell: cell[0] // _HOUR_MS):
            cells = {(minute_ms, ids[key]): (minute_ms, key) for minute_ms, key in group}
            series, names = np.unique([number for _, number in cells]), sums_among(table.schema.fields)
            for part in table.read(series, names, min(cells)[0], max(cells)[0] + MINUTE_MS):
                found = [
                    cells.get(pair) for pair in zip(part.times_ms.tolist(), part.series.tolist(), strict=True)
                ]
                for name, (rows, values) in part.fields.items():
                    for row, value in zip(rows.tolist(), values.tolist(), strict=True):
                        if cell := found[row]:
                            yield cell, name, value

    def _limit(self, day: int, tags: tuple[str, ...]) -> SliceLimit:
        """A day's limit, with the slices that the day has so far."""
        if (limit := self._limits.get((day, tags))) is None:
            limit = SliceLimit(len(tags), self._monitor.max_values, self._monitor.max_slices)
            index = self._table.index
            for part in self._table.read(
                index.select({METRIC: EXAMPLES}), (), day * _DAY_MS, (day + 1) * _DAY_MS
            ):
                for values in zip(*(index.values(tag, np.unique(part.series)) for tag in tags), strict=True):
                    limit.admit(values)
            self._limits[day, tags] = limit
        return limit


def _ratios(sums: _Sums, measures: list[Measure]) -> _Sums:
    """To six digits, which compress far better. The sums are exact."""
    return {
        measure.column: float(f"{sums.get(measure.above, 0) / below:.6g}")
        for measure in measures
        if (below := sums.get(measure.below))
    }
