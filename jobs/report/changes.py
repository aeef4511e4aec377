"""Names the slices in which a measure changed, and when."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fifokv.series.points import Array
from jobs.report.grid import Grid, Grouping, Period, Tags, ratio
from jobs.report.shifts import Shifts, arc, find_shifts, first_changed
from pipeline.quality.measures import Measure
from pipeline.quality.summary import MINUTE_MS, WEIGHT

TRAFFIC = Measure("traffic", "", WEIGHT, WEIGHT)

_SLICES_A_MEASURE = 4
_UNMOVED = 0.2  # of a change, the most that may remain without the slice that is to explain it
_TRAFFIC_DISCOUNT = 0.1  # Traffic moves with each rollout and each night, which is seldom a fault.


@dataclass(frozen=True)
class Change:
    measure: Measure
    is_share: bool
    tags: Tags  # none for all the traffic
    share: float  # of the records
    before: float
    after: float
    start_ms: int
    stop_ms: int | None  # None while it lasts
    own: Array  # the measure over time
    rest: Array | None  # the same in all other slices

    @property
    def size(self) -> float:
        """From 0 to 1."""
        if self.is_share:
            size = float(abs(arc(self.after) - arc(self.before))) / np.pi
            return size * _TRAFFIC_DISCOUNT if self.measure == TRAFFIC else size
        return min(abs(self.after - self.before) / max(abs(self.after), abs(self.before)), 1) / 2


class _Stretch(NamedTuple):
    tags: Tags
    members: Array  # the slice's series
    formerly: Array  # those that give its level before: the same, unless the slice is new
    start: int
    stop: int


def changes_of(grid: Grid, measure: Measure, above: Array, below: Array, is_share: bool) -> Iterator[Change]:
    """The slice in which a change explains most is its cause: a wider one dilutes it, a narrower has less.

    That slice is then taken out, so that the same change is not found again in those that overlap it.
    """
    is_left = np.ones((len(grid.series), 1), bool)
    for _ in range(_SLICES_A_MEASURE):
        sums = [array * is_left for array in (above, below, grid.counts)]
        found = [(g, find_shifts(*map(g.totals, sums), is_share=is_share)) for g in grid.groupings]
        most = max(shifts.explained.max() for _, shifts in found)
        if most <= 0:
            return
        grouping, shifts = next(pair for pair in found if pair[1].explained.max() >= 0.999 * most)
        stretch = _narrowed(grid, _stretch(grouping, shifts, is_left[:, 0]), above, below)
        yield _describe(grid, measure, is_share, stretch, (above, below), is_left[:, 0])
        is_left[stretch.members] = False


def traffic_changes(grid: Grid) -> Iterator[Change]:
    """For each tag, the value whose share of the traffic changed most."""
    [weights] = grid.sums(WEIGHT)
    for grouping in grid.groupings:
        if len(grouping.tags) == 1:
            own = grouping.totals(weights)
            whole, counts = (
                np.broadcast_to(array.sum(axis=0), own.shape) for array in (weights, grid.counts)
            )
            shifts = find_shifts(own, whole, counts, is_share=True)
            if shifts.explained.any():
                everyone = np.ones(len(weights), bool)
                stretch = _stretch(grouping, shifts, everyone)
                yield _describe(grid, TRAFFIC, True, stretch, (weights, weights), everyone)


def _stretch(grouping: Grouping, shifts: Shifts, is_left: Array) -> _Stretch:
    number = int(shifts.explained.argmax())
    members = grouping.members(number) & is_left
    return _Stretch(
        grouping.name(number), members, members, int(shifts.start[number]), int(shifts.stop[number])
    )


def _narrowed(grid: Grid, stretch: _Stretch, above: Array, below: Array) -> _Stretch:
    """To one value of another tag, if nothing changed without it.

    The search misses such a value when its share of the traffic moves too. And one that is new, such as a
    model's version, has no level of its own to shift from.
    """
    tags, members, _, start, stop = stretch
    # The sums above and below, of the time before and of the stretch, for each series.
    sums = np.stack(
        [part.sum(axis=1) for a in (above, below) for part in (a[:, :start], a[:, start:stop])], 1
    )
    sums *= members[:, None]

    def shift(totals: Array) -> Array:
        return ratio(totals[..., 1], totals[..., 3]) - ratio(totals[..., 0], totals[..., 2])

    whole = sums.sum(axis=0)
    for grouping in grid.groupings:
        if len(grouping.tags) == 1 and grouping.tags[0] not in dict(tags):
            own = grouping.totals(sums)
            for number in np.flatnonzero(abs(shift(whole - own)) < _UNMOVED * abs(shift(whole))).tolist():
                name, inner = (*tags, *grouping.name(number)), grouping.members(number) & members
                if shift(own[number]) / shift(whole) >= 1:
                    return _Stretch(name, inner, inner, start, stop)
                if 0 < (first := int(grid.counts[inner].any(axis=0).argmax())) < stop:
                    return _Stretch(name, inner, members, first, stop)
    return stretch


def _describe(
    grid: Grid,
    measure: Measure,
    is_share: bool,
    stretch: _Stretch,
    sums: tuple[Array, Array],
    is_left: Array,
) -> Change:
    (tags, members, formerly, start, stop), edges_ms = stretch, grid.period.edges_ms
    base = is_left if measure == TRAFFIC else members
    own = sums[0][members].sum(axis=0), sums[1][base].sum(axis=0)
    buckets = np.arange(len(own[0]))
    is_inside = (start <= buckets) & (buckets < stop)
    above, below = (
        own
        if formerly is members
        else (
            np.where(is_inside, mine, whole[formerly].sum(axis=0))
            for mine, whole in zip(own, sums, strict=True)
        )
    )

    def level(buckets: Array) -> float:
        return float(ratio(above[buckets].sum(), below[buckets].sum()))

    def to_the_minute(bucket: int, old: float, new: float) -> int:
        around = Period(int(edges_ms[max(bucket - 1, 0)]), int(edges_ms[bucket + 1]), MINUTE_MS)
        fine = grid.sums(measure.above, measure.below, period=around)
        minutes = first_changed(fine[0][members].sum(axis=0), fine[1][base].sum(axis=0), old, new)
        return around.start_ms + minutes * MINUTE_MS

    levels = [level(~is_inside), level(is_inside)]
    start_ms = to_the_minute(start, *levels)
    stop_ms = to_the_minute(stop, *reversed(levels)) if stop < len(above) else None
    # A bucket in which it began or ended has some of both levels.
    is_pure = np.logical_and.reduce(
        [(t <= edges_ms[:-1]) | (edges_ms[1:] <= t) for t in (start_ms, stop_ms or 0)]
    )
    pure = [level(~is_inside & is_pure), level(is_inside & is_pure)]
    before, after = levels if np.isnan(pure).any() or pure[0] == pure[1] else pure
    has_rest = measure != TRAFFIC and (others := is_left & ~members).any()
    return Change(
        measure=measure,
        is_share=is_share,
        tags=tags,
        share=float(grid.counts[members].sum() / grid.counts.sum()),
        before=before,
        after=after,
        start_ms=start_ms,
        stop_ms=stop_ms,
        own=ratio(*own),
        rest=ratio(sums[0][others].sum(axis=0), sums[1][others].sum(axis=0)) if has_rest else None,
    )
