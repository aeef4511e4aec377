"""Finds, in each row of a ratio over time, the stretch whose level differs most from the rest."""

from typing import NamedTuple

import numpy as np

from fifokv.series.points import Array
from jobs.report.grid import ratio

# Standard errors. It is high because thousands of rows are searched, each for its best stretch.
_LEAST_Z = 6.0
_LEAST_RELATIVE_CHANGE = 0.03
_LEAST_RECORDS = 30
_LEAST_BUCKETS_OF_A_MEAN = 3  # With fewer, one outlier cannot be told from a new level.
_RECOVERY_PAYS = 0.7  # A stretch gets an end only if that leaves at most this share of the error.


class Shifts(NamedTuple):
    """One of each for a row. The stretch is the buckets from `start` up to `stop`."""

    start: Array
    stop: Array
    explained: Array  # the squared error that two levels save; 0 where that could be chance


def find_shifts(above: Array, below: Array, counts: Array, *, is_share: bool) -> Shifts:
    level = np.nan_to_num(ratio(above.sum(axis=1), below.sum(axis=1)))
    errors = above - level[:, None] * below
    start, stop, explained = _best_stretches(errors, below)
    buckets = np.arange(above.shape[1])
    is_inside = (start[:, None] <= buckets) & (buckets < stop[:, None])
    sides = [_Side.of(above * mask, below * mask, counts * mask) for mask in (is_inside, ~is_inside)]
    return Shifts(start, stop, np.where(_is_real(*sides, is_share=is_share), explained, 0))


def first_changed(above: Array, below: Array, before: float, after: float) -> int:
    """Given both levels, the column from which the second fits better. Of equals, the last."""
    costs = np.append(0, ((after - before) * (2 * above - below * (before + after))).cumsum())
    return len(costs) - 1 - int(costs[::-1].argmin())


def arc(share: Array | float) -> Array:
    """On this scale, the noise of a share is the same whatever the share."""
    return 2 * np.arcsin(np.sqrt(np.clip(share, 0, 1)))


def _best_stretches(errors: Array, below: Array) -> tuple[Array, Array, Array]:
    sums, weights = (np.pad(array.cumsum(axis=1), ((0, 0), (1, 0))) for array in (errors, below))
    rows, whole, end = np.arange(len(sums)), weights[:, -1:], errors.shape[1]

    def explained(error: Array, weight: Array) -> Array:
        return np.nan_to_num(ratio(error**2 * whole, weight * (whole - weight)))

    steps = explained(sums[:, :-1], weights[:, :-1]) * (below > 0)
    step, by_step = steps.argmax(axis=1), steps.max(axis=1)
    # The running sum of the errors turns where a passing change begins, and again where it ends.
    turns = sums.argmin(axis=1), sums.argmax(axis=1)
    first, last = np.minimum(*turns), np.maximum(*turns)
    by_passing = explained(*((array[rows, last] - array[rows, first])[:, None] for array in (sums, weights)))[
        :, 0
    ]
    total = np.nansum(ratio(errors**2, below), axis=1)
    has_passed = (total - by_passing < _RECOVERY_PAYS * (total - by_step)) & (weights[rows, first] > 0)
    has_passed &= weights[rows, last] < whole[:, 0]
    return (
        np.where(has_passed, first, step),
        np.where(has_passed, last, end),
        np.where(has_passed, by_passing, by_step),
    )


class _Side(NamedTuple):
    level: Array
    weight: Array
    records: Array
    buckets: Array
    error: Array

    @classmethod
    def of(cls, above: Array, below: Array, counts: Array) -> _Side:
        weight, is_filled = below.sum(axis=1), below > 0
        level = ratio(above.sum(axis=1), weight)
        error = np.nansum(ratio((above - level[:, None] * below) ** 2, below), axis=1)
        return cls(level, weight, (counts * is_filled).sum(axis=1), is_filled.sum(axis=1), error)


def _is_real(one: _Side, other: _Side, *, is_share: bool) -> Array:
    """Whether the levels differ by far more than the buckets of each side do among themselves."""
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled = (one.error + other.error) / np.maximum(one.buckets + other.buckets - 2, 1)
        variance = sum(
            np.maximum(pooled, s.error / np.maximum(s.buckets - 1, 1)) / s.weight for s in (one, other)
        )
        change = np.abs(one.level - other.level)
        is_real: Array = change > _LEAST_Z * np.sqrt(variance)
        is_real &= change > _LEAST_RELATIVE_CHANGE * np.maximum(np.abs(one.level), np.abs(other.level))
        is_real &= np.minimum(one.records, other.records) >= _LEAST_RECORDS
        if is_share:
            chance = np.sqrt(1 / one.records + 1 / other.records)
            is_real &= np.abs(arc(one.level) - arc(other.level)) > _LEAST_Z * chance
        else:
            is_real &= np.minimum(one.buckets, other.buckets) >= _LEAST_BUCKETS_OF_A_MEAN
    return is_real
