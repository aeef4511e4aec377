"""The geometry of a line chart over time. The page's template draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from fifokv.series.points import Array
from jobs.report.grid import Period
from pipeline.quality.summary import MINUTE_MS

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 16, 20, 22
_TICK_PIXELS = 64
_DOT = "m-1-1h2v2h-2z"  # for a value between two gaps
_TICKS_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10_080, 40_320)


class Line(NamedTuple):
    name: str
    style: str
    values: Array  # one a bucket; NaN leaves a gap


@dataclass(frozen=True)
class Chart:
    title: str
    period: Period
    lines: Sequence[Line]
    is_share: bool
    width: int = 360
    height: int = 130
    marked_ms: tuple[int, int] | None = None

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of the plot."""
        return _LEFT, _TOP, self.width - _RIGHT, self.height - _BOTTOM

    def x(self, time_ms: float) -> float:
        (left, _, right, _), period = self.box, self.period
        return round(
            left + (right - left) * (time_ms - period.start_ms) / (period.stop_ms - period.start_ms), 1
        )

    def path(self, line: Line) -> str:
        edges_ms, levels, steps = self.period.edges_ms, self._levels(), []
        is_gap = np.pad(np.isnan(line.values), 1, constant_values=True).tolist()
        for at in np.flatnonzero(~np.isnan(line.values)).tolist():
            x, y = self.x(edges_ms[at : at + 2].mean()), self._y(line.values[at], levels)
            steps.append(f"{'M' if is_gap[at] else 'L'}{x:g} {y:g}{_DOT * (is_gap[at] and is_gap[at + 2])}")
        return "".join(steps)

    def value_ticks(self) -> list[tuple[float, str]]:
        levels = self._levels()
        return [(self._y(level, levels), number(level, self.is_share)) for level in levels]

    def time_ticks(self) -> list[tuple[float, str]]:
        start_ms, stop_ms, _ = self.period
        least = (stop_ms - start_ms) / MINUTE_MS * _TICK_PIXELS / (self.width - _LEFT - _RIGHT)
        step_ms = MINUTE_MS * next((m for m in _TICKS_MINUTES if m >= least), 1440 * math.ceil(least / 1440))
        ticks_ms = range(-(-start_ms // step_ms) * step_ms, stop_ms + 1, step_ms)
        return [(self.x(t), when(t, "%H:%M" if t % 86_400_000 else "%d %b")) for t in ticks_ms]

    def _levels(self) -> list[float]:
        """Round values that take in zero and every line, so that noise does not look like a change."""
        values = np.nan_to_num(np.concatenate([[0], *(line.values for line in self.lines)]))
        low, high = float(values.min()), float(values.max())
        high = high if high > low else 1
        rough = (high - low) / (4 if self.height > 150 else 2)
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 2.5, 5, 10) if factor * power >= rough * 0.999)
        return [n * step for n in range(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)]

    def _y(self, value: float, levels: list[float]) -> float:
        _, top, _, bottom = self.box
        return round(bottom - (bottom - top) * (value - levels[0]) / (levels[-1] - levels[0]), 1)


def number(value: float, is_share: bool = False) -> str:
    if is_share:
        return f"{100 * value:.3g}%"
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if 0.9995 * size <= abs(value) < 999.5 * size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def when(time_ms: int, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(time_ms // 1000, UTC).strftime(form)
