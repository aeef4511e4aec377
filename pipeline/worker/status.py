"""How a worker stands, for the metrics and the progress display."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct, field

from pipeline.model import SIDES, Side
from pipeline.worker.partition import Partition

log = logging.getLogger(__name__)


class Problems:
    """What a worker is waiting for. Each is logged when it begins, and when it has stopped recurring."""

    def __init__(self) -> None:
        self._current: dict[str, tuple[str, float]] = {}

    def note(self, subject: str, text: str, lasts_s: float = 2.0) -> None:
        if subject not in self._current:
            log.warning("%s", text)
        self._current[subject] = (text, time.monotonic() + lasts_s)

    def current(self) -> set[str]:
        for subject, (text, over_s) in list(self._current.items()):
            if time.monotonic() > over_s:
                log.info("No longer so: %s", text)
                del self._current[subject]
        return {text for text, _ in self._current.values()}


class Status(Struct):
    counts: Counter[str] = field(default_factory=Counter)  # since the worker started
    gauges: Counter[str] = field(default_factory=Counter)
    problems: set[str] = field(default_factory=set)


def combined(statuses: Iterable[Status]) -> Status:
    total = Status()
    for status in statuses:
        total.counts.update(status.counts)
        total.gauges.update(status.gauges)
        total.problems |= status.problems
    return total


def counts_since_claim(partition: Partition) -> Counter[str]:
    if not partition.is_owned:
        return Counter()
    return Counter(partition.join.position.counts) - Counter(partition.claimed_counts)


def status_of(partition: Partition, ends: Mapping[Side, Mapping[int, int]]) -> Status:
    status = Status(counts_since_claim(partition))
    role = "live" if partition.is_live else "restoring" if partition.is_restoring else "standby"
    status.gauges[f"partitions.{role}"] = 1
    if partition.entry:
        status.gauges["restore.records"] = partition.records_to_restore
    if partition.is_owned:
        position = partition.join.position
        status.gauges["windows.open"] = position.counts["windows.opened"] - position.counts["windows.closed"]
        status.gauges["actions.waiting"] = len(position.waiting)
        for side in SIDES if ends else ():
            status.gauges[f"lag.{side}"] = max(0, ends[side][partition.number] - position.of(side).offset)
    return status
