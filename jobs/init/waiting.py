"""How long the job should wait, from the delays and the disorder seen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jobs.init.keys import Link
from jobs.init.labels import ProposedLabel
from jobs.init.logs import SampledLog
from jobs.sampling.sample import quantile
from jobs.sampling.wording import duration, quoted, rounded_up
from pipeline.errors import UsageError
from pipeline.job.units import duration_ms
from pipeline.model import Side

_DEFAULT_MS = 30_000  # of early and grace
_USUAL_WINDOW_MS = 15 * 60_000
_HOUR_MS = 3_600_000
_SLOW_MS = 3 * _HOUR_MS
_MOST_SKEW_MS = 300_000  # An action that is further before its request is no response to it.
_ENOUGH_DELAYS = 100


@dataclass
class Waiting:
    window: str
    correct_until: str | None
    early: str | None
    grace: str | None
    doubts: list[str]


def propose_waiting(
    logs: Mapping[Side, SampledLog],
    link: Link,
    labels: list[ProposedLabel],
    window: str | None,
    is_live: bool,
) -> Waiting:
    """Leaves out the sums that a window too short for their actions would make wrong."""
    used = [label for label in labels if not label.left_out]
    delays = {label.name: seen for label in used if (seen := link.delays_ms(label.pairs))}
    needs_ms = {name: _enough_for(seen) for name, seen in delays.items()}
    longest_ms = max(needs_ms.values(), default=_USUAL_WINDOW_MS)
    can_correct = all(label.aggregate != "max" for label in used) and longest_ms >= _SLOW_MS
    quick_ms = _quick_window_ms(delays.values()) if can_correct else None
    window_ms = _given_ms(window) if window else quick_ms or longest_ms
    corrects = can_correct and longest_ms > window_ms
    for label in used if corrects else ():
        if label.aggregate == "sum" and needs_ms.get(label.name, 0) > window_ms:
            label.left_out = "its actions come after the window, and a sum gets no corrections"
    every = sorted(delay_ms for seen in delays.values() for delay_ms in seen) or [0]
    early_ms = -quantile([delay_ms for delay_ms in every if delay_ms > -_MOST_SKEW_MS] or [0], 0.01)
    lag_ms = max(quantile(sorted(row.lag_ms for row in log.sample.rows), 0.999) for log in logs.values())
    return Waiting(
        window or duration(window_ms),
        duration(longest_ms) if corrects else None,
        duration(rounded_up(early_ms)) if early_ms > _DEFAULT_MS else None,
        duration(rounded_up(lag_ms)) if is_live and lag_ms > _DEFAULT_MS else None,
        _doubts(logs, every, longest_ms, bool(window)),
    )


def _quick_window_ms(delays: Collection[list[int]]) -> int | None:
    """Examples should not wait days for the slow actions where there are quick ones to learn from."""
    if quick_ms := [need_ms for need_ms in map(_enough_for, delays) if need_ms <= _HOUR_MS]:
        return max(quick_ms)
    return _HOUR_MS if any(quantile(seen, 0.6) <= _HOUR_MS for seen in delays) else None


def _enough_for(delays_ms: list[int]) -> int:
    """Few delays show little of the tail, so they get more room."""
    room = 1.1 if len(delays_ms) >= _ENOUGH_DELAYS else 1.5
    return rounded_up(int(quantile(delays_ms, 0.99) * room))


def _given_ms(window: str) -> int:
    try:
        return duration_ms(window)
    except ValueError as error:
        raise UsageError(f"--window {quoted(window)}: {error}") from None


def _doubts(
    logs: Mapping[Side, SampledLog], delays_ms: list[int], longest_ms: int, is_given: bool
) -> list[str]:
    doubts = []
    soonest_ms, median_ms = quantile(delays_ms, 0.05), quantile(delays_ms, 0.5)
    if median_ms < -_DEFAULT_MS or (soonest_ms >= _HOUR_MS - _DEFAULT_MS and median_ms < 1.25 * soonest_ms):
        doubts.append(
            f"A typical action is {duration(abs(median_ms))} {'before' if median_ms < 0 else 'after'} its "
            "request. If one log has local times, give --timezone. If a time is the wrong field, give --time "
            "or --action-time."
        )
    elif delays_ms[0] == delays_ms[-1] == 0:
        doubts.append(
            "Every action has its request's own time. If another field is right, give --action-time."
        )
    times_ms = logs["actions"].sample.times_ms
    if logs["actions"].sample.is_cut and times_ms and not is_given:
        span_ms = times_ms[-1] - times_ms[0]
        if span_ms < max(4 * longest_ms, _HOUR_MS):
            doubts.append(
                f"The sample spans only {duration(span_ms)}, so it cannot show slower actions. "
                "Give --window, or sample more with --records."
            )
    return doubts
