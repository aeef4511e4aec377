"""A series table in SQL: `FROM name` has its points, and `FROM name('5m', 'avg')` their buckets."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial
from typing import cast, get_args

from fifokv.series.buckets import Aggregate, aggregate, leaders_of
from fifokv.series.index import SeriesIndex
from fifokv.series.points import Points
from fifokv.series.schema import AGGREGATE, BUCKET, METRIC, POINTS, TIME, FieldType, shown
from fifokv.series.table import END_MS, SeriesTable, open_table
from fifokv.sql.source import Batch, Cells, Column, Narrowing, Plan, Range, Source, SqlType
from fifokv.store import Store
from fifokv.table import Table

_TYPES: dict[FieldType, SqlType] = {"float": "REAL", "int": "INTEGER", "bool": "INTEGER", "str": "TEXT"}
_UNITS_MS = {"": 1, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_BATCH_ROWS = 2**16
_USAGE = "For buckets, write FROM name('5m') or FROM name('5m', 'max'), with the arguments as text"


def source(store: Store, table: Table) -> Source:
    return _SeriesSource(open_table(store, table.name))


class _SeriesSource:
    def __init__(self, table: SeriesTable) -> None:
        self._table, self._schema = table, table.schema
        self._tags = (METRIC, *self._schema.tags)
        self.columns = [
            Column(BUCKET, "TEXT", hidden=True),
            Column(AGGREGATE, "TEXT", hidden=True),
            Column(POINTS, "INTEGER", hidden=True),
            Column(METRIC, "TEXT", is_key=True),
            Column(TIME, "INTEGER", is_key=True),
            *(Column(tag, "TEXT", is_key=True) for tag in self._schema.tags),
            *(Column(name, _TYPES[kind]) for name, kind in self._schema.fields.items()),
        ]

    def plan(self, offered: Mapping[str, Narrowing], used: Set[str]) -> Plan:
        tags = [tag for tag in self._tags if tag in offered]
        arguments = {name for name in (BUCKET, AGGREGATE) if offered.get(name) == "equal"}
        fields = [name for name in self._schema.fields if name in used]
        steps = [
            f"series by {', '.join(tags)}" if tags else "all series",
            "slices by time_ms" if TIME in offered else "all slices",
            f"reads {', '.join(fields) or 'no field'}",
        ]
        if BUCKET in arguments:
            steps.append(f"buckets by {', '.join(self._grouping(used))}")
        shares = [
            max(self._table.index.count_values(tag), 2) if offered[tag] == "equal" else 2 for tag in tags
        ]
        cost = 1000 * len(self._table.index) / max(shares, default=1) / (10 if TIME in offered else 1)
        if used & {BUCKET, AGGREGATE} - arguments:
            cost = 1e18  # A plan that lacks an argument can only fail.
        return Plan("; ".join(steps), cost + 100, {*tags, *arguments, TIME})

    def batches(self, ranges: Mapping[str, Range], used: Set[str]) -> Iterator[Batch]:
        index, times = self._table.index, ranges.get(TIME, Range())
        tags = {tag: ranges[tag] for tag in self._tags if tag in ranges}
        series = index.select(
            {tag: span.start if span.is_single else span.holds for tag, span in tags.items()}
        )
        fields = [name for name in self._schema.fields if name in used]
        start_ms = -END_MS if times.start is None else times.start
        stop_ms = END_MS if times.stop is None else times.stop
        parts: Iterable[Points]
        absent = {POINTS: 1}  # the cells that are not NULL where a row lacks them
        if used & {BUCKET, AGGREGATE}:
            width_ms, how = _arguments(ranges, used)
            # The condition is on the buckets' starts, and each bucket is whole.
            start_ms, stop_ms = (-(-edge_ms // width_ms) * width_ms for edge_ms in (start_ms, stop_ms))
            points = self._table.read(series, fields, start_ms, stop_ms)
            leaders = leaders_of(index, series, self._grouping(used))
            parts = [aggregate(points, series, leaders, width_ms, how)]
            absent |= dict.fromkeys(fields if how == "count" else (), 0)
        else:
            parts = self._table.read(series, fields, start_ms, stop_ms)
        for part in parts:
            for start in range(0, len(part), _BATCH_ROWS):
                rows = part.cut(start, start + _BATCH_ROWS)
                yield Batch(len(rows), partial(self._cells, index, ranges, absent, rows))

    def _grouping(self, used: Set[str]) -> list[str]:
        return [tag for tag in self._tags if tag in used or tag == METRIC]

    def _cells(
        self,
        index: SeriesIndex,
        ranges: Mapping[str, Range],
        absent: Mapping[str, int],
        rows: Points,
        name: str,
    ) -> Cells:
        if name in (BUCKET, AGGREGATE):
            return [ranges[name].start] * len(rows)
        if name in self._tags:
            return index.values(name, rows.series)
        cells = rows.times_ms if name == TIME else rows.column(name, absent.get(name))
        return cast(Cells, cells.tolist())


def _arguments(ranges: Mapping[str, Range], used: Set[str]) -> tuple[int, Aggregate]:
    if BUCKET not in ranges or (AGGREGATE in used and AGGREGATE not in ranges):
        raise ValueError(_USAGE)
    width = re.fullmatch(r"0*([1-9][0-9]{0,9}) ?(ms|s|m|h|d|)", ranges[BUCKET].start)
    if not width:
        raise ValueError(
            f"{shown(ranges[BUCKET].start)} is not a bucket's width, such as '30s', '5m', '1h' or '7d'"
        )
    how = ranges[AGGREGATE].start.lower() if AGGREGATE in ranges else "avg"
    if how not in get_args(Aggregate):
        raise ValueError(f"{shown(how)} is not an aggregate. They are {', '.join(get_args(Aggregate))}")
    return int(width[1]) * _UNITS_MS[width[2]], cast(Aggregate, how)
