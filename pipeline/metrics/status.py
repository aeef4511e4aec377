"""How a process stands, for the metrics, the health checks and the progress display."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

log = logging.getLogger(__name__)

Cause = Literal["kafka", "disk", "store", "output", "silence", "routing"]


class Status(Struct):
    counts: Counter[str] = field(default_factory=Counter)  # since the process started
    gauges: Counter[str] = field(default_factory=Counter)  # added up
    problems: set[str] = field(default_factory=set)
    highest: dict[str, float] = {}  # gauges of which the worst counts
    lowest: dict[str, float] = {}


def combined(statuses: Iterable[Status]) -> Status:
    total = Status()
    for status in statuses:
        total.counts.update(status.counts)
        total.gauges.update(status.gauges)
        total.problems |= status.problems
        for name, value in status.highest.items():
            total.highest[name] = max(value, total.highest.get(name, value))
        for name, value in status.lowest.items():
            total.lowest[name] = min(value, total.lowest.get(name, value))
    return total


class Problems:
    """What a process is waiting for. Each is logged when it begins, and when it has stopped recurring."""

    def __init__(self) -> None:
        self._current: dict[tuple[Cause, object], tuple[str, float]] = {}
        self._stalled_ms: Counter[str] = Counter()
        self._looked_s = time.monotonic()

    def note(self, cause: Cause, text: str, lasts_s: float = 2.0, subject: object = None) -> None:
        if (cause, subject) not in self._current:
            log.warning("%s", text)
        self._current[cause, subject] = (text, time.monotonic() + lasts_s)

    def status(self) -> Status:
        now_s = time.monotonic()
        for cause in {cause for cause, _ in self._current}:
            self._stalled_ms[f"stalled_ms.{cause}"] += round((now_s - self._looked_s) * 1000)
        self._looked_s = now_s
        for problem, (text, over_s) in list(self._current.items()):
            if now_s > over_s:
                log.info("No longer so: %s", text)
                del self._current[problem]
        texts = {text for text, _ in self._current.values()}
        return Status(self._stalled_ms.copy(), Counter(problems=len(texts)), texts)
