"""What the page shows: the changes in order, and each measure over time."""

from dataclasses import dataclass, field

import numpy as np

from fifokv.series import SeriesTable
from fifokv.series.points import Array
from jobs.report.changes import Change, changes_of, traffic_changes
from jobs.report.charts import Chart, Line, number, when
from jobs.report.grid import Grid, Period, Tags, ratio
from pipeline.job import Job
from pipeline.quality.measures import Kind, Measure, measures_of
from pipeline.quality.summary import ACTIONS, EXAMPLES, MINUTE_MS

_LINES_A_TAG = 6
_TITLES: dict[Kind, str] = {
    "join_rate": "Join rate",
    "positive_rate": "Share of positives",
    "rate": "Rate of {}",
    "coverage": "Coverage of {}",
    "mean": "Mean of {}",
    "traffic": "Share of traffic",
}


@dataclass
class Contents:
    period: Period
    examples: int
    slices: int
    changes: list[Change] = field(default_factory=list)
    overall: list[Chart] = field(default_factory=list)
    by_tag: dict[str, list[Chart]] = field(default_factory=dict)
    features: list[Chart] = field(default_factory=list)


def gather(job: Job, table: SeriesTable, period: Period) -> Contents:
    grids = {metric: Grid(table, metric, period) for metric in (EXAMPLES, ACTIONS)}
    grid = grids[EXAMPLES]
    contents = Contents(period, round(grid.counts.sum()), len(grid.series))
    if contents.examples:
        minutes = np.diff(period.edges_ms) / MINUTE_MS
        _add_charts(contents, grid, "Examples a minute", grid.counts, minutes, is_share=False)
        contents.changes += traffic_changes(grid)
    amounts = {label.name for label in job.labels if label.aggregate != "any"}
    for measure in sorted(measures_of(table.schema.fields), key=_place):
        grid = grids[measure.metric]
        if not len(grid.series) or (measure.kind == "positive_rate" and len(job.labels) == 1 and not amounts):
            continue  # With one such label, its rate says the same.
        above, below = grid.sums(measure.above, measure.below)
        is_share = measure.kind != "mean" and not (measure.kind == "rate" and measure.name in amounts)
        contents.changes += changes_of(grid, measure, above, below, is_share)
        if measure.kind in ("coverage", "mean"):
            line = Line("", "all", ratio(above.sum(axis=0), below.sum(axis=0)))
            contents.features.append(Chart(title(measure), period, [line], is_share))
        else:
            _add_charts(contents, grid, title(measure), above, below, is_share)
    contents.changes.sort(key=lambda change: -change.size)
    return contents


def title(measure: Measure) -> str:
    return _TITLES[measure.kind].format(measure.name)


def slice_name(tags: Tags) -> str:
    return ", ".join(f"{tag} = {_value_name(value)}" for tag, value in tags) or "all traffic"


def movement(change: Change) -> str:
    before, after = (number(level, change.is_share) for level in (change.before, change.after))
    return f"{'rose' if change.after > change.before else 'fell'} from {before} to {after}"


def duration(change: Change) -> str:
    if change.stop_ms is None:
        return f"since {when(change.start_ms)} UTC"
    return f"from {when(change.start_ms)} to {when(change.stop_ms)} UTC"


def chart_of(change: Change, period: Period) -> Chart:
    lines = [] if change.rest is None else [Line("other traffic", "rest", change.rest)]
    lines.append(Line(slice_name(change.tags), "changed", change.own))
    marked_ms = (change.start_ms, change.stop_ms or period.stop_ms)
    return Chart(title(change.measure), period, lines, change.is_share, 720, 170, marked_ms)


def _add_charts(
    contents: Contents, grid: Grid, name: str, above: Array, below: Array, is_share: bool
) -> None:
    """`below` has a row for each series, or is one row that holds for them all."""

    def values(members: Array | slice) -> Array:
        return ratio(above[members].sum(axis=0), below[members].sum(axis=0) if below.ndim == 2 else below)

    contents.overall.append(Chart(name, grid.period, [Line("", "all", values(slice(None)))], is_share))
    for grouping in grid.groupings:
        if len(grouping.tags) == 1:
            largest = (-grouping.totals(grid.counts).sum(axis=1)).argsort(kind="stable")[:_LINES_A_TAG]
            lines = [
                Line(_value_name(grouping.name(at)[0][1]), f"c{rank}", values(grouping.members(at)))
                for rank, at in enumerate(largest)
            ]
            contents.by_tag.setdefault(grouping.tags[0], []).append(Chart(name, grid.period, lines, is_share))


def _value_name(value: str | None) -> str:
    return "(none)" if value is None else value or '""'


def _place(measure: Measure) -> tuple[bool, str, str]:
    return measure.kind in ("coverage", "mean"), measure.name, measure.kind
