"""Times as the on-call commands read and show them."""

import time
from contextlib import suppress

from jobs.sampling.wording import moment
from pipeline.errors import UsageError
from pipeline.job.units import duration_ms
from pipeline.join.clock import NEVER
from pipeline.model import Unusable
from pipeline.records.times import TimeReader


def now_ms() -> int:
    return time.time_ns() // 10**6


def read_when(flag: str, text: str) -> int:
    """A time, or a duration before now."""
    with suppress(ValueError):
        return max(0, now_ms() - duration_ms(text))
    with suppress(Unusable):
        return min(TimeReader(None, None, None).read(text), now_ms())
    raise UsageError(f"{flag} {text!r} is not a time. Write 2026-01-31T08:00:00Z, or 2h for two hours ago.")


def known(time_ms: int) -> int | None:
    return None if time_ms <= NEVER // 2 else time_ms


def exact_moment(time_ms: int) -> str:
    return f"{moment(time_ms)}.{time_ms % 1000:03}"


def exact_delay(ms: int) -> str:
    """Not rounded, as a millisecond can decide whether an action is in the window."""
    minutes, rest_ms = divmod(abs(ms), 60_000)
    parts = [f"{count}{unit}" for count, unit in zip(divmod(minutes, 60), "hm", strict=True) if count]
    seconds = [f"{rest_ms / 1000:g}s"] if rest_ms or not parts else []
    return ("-" if ms < 0 else "+") + "".join(parts + seconds)
