"""Reads a worker's status off its partitions and its store."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Mapping

from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.metrics.status import Status, combined
from pipeline.model import SIDES, Side
from pipeline.worker.local import LocalStore
from pipeline.worker.partition import Partition


def counts_since_claim(partition: Partition) -> Counter[str]:
    if not partition.is_owned:
        return Counter()
    claimed = partition.claimed_counts
    return Counter({name: n - claimed.get(name, 0) for name, n in partition.join.position.counts.items()})


def store_status(store: LocalStore) -> Status:
    stats, disk = store.features.stats(), shutil.disk_usage(store.path)
    return Status(
        Counter({"store.expired_files": stats.expired_files}),
        Counter({"store.bytes": stats.disk_bytes, "store.files": stats.files}),
        lowest={"disk.free": disk.free, "disk.total": disk.total},
    )


class Progress:
    """How far behind the partitions are."""

    def __init__(self, job: Job) -> None:
        self._kept_ms = {"features": job.kept_ms, "actions": job.kept_ms + job.join.early_ms}
        self._current_ms: dict[tuple[Side, int], int] = {}  # when each log was last read to its end
        self.ends: Mapping[Side, Mapping[int, int]] = {}
        self.source_ends: Mapping[int, int] = {}

    def status(self, partitions: Iterable[Partition]) -> Status:
        now_ms = time.time_ns() // 10**6
        return combined(self._status_of(partition, now_ms) for partition in partitions)

    def _status_of(self, partition: Partition, now_ms: int) -> Status:
        status = Status(counts_since_claim(partition))
        role = "live" if partition.is_live else "restoring" if partition.is_restoring else "standby"
        status.gauges[f"partitions.{role}"] = 1
        if partition.entry:
            status.gauges["restore.records"] = partition.records_to_restore
        if not partition.is_owned:
            return status
        position = partition.join.position
        status.gauges["windows.open"] = position.counts["windows.opened"] - position.counts["windows.closed"]
        status.gauges["actions.waiting"] = len(position.waiting)
        status.highest["uncommitted_s"] = partition.uncommitted_s
        status.highest["router_lag"] = unrouted = position.sources.lag(self.source_ends)
        for side in SIDES if self.ends else ():
            progress, place = position.of(side), (side, partition.number)
            status.gauges[f"lag.{side}"] = lag = max(0, self.ends[side][partition.number] - progress.offset)
            if not (lag or (unrouted and side == "actions")):
                self._current_ms[place] = now_ms
            # After a quiet spell, the last record's time says nothing of how long the next has waited.
            read_ms = max(progress.clock.last_ms, self._current_ms.get(place, NEVER))
            lag_ms = 0 if read_ms == NEVER else max(0, now_ms - read_ms)
            status.highest[f"lag_s.{side}"] = lag_ms / 1000
            status.highest[f"needed_s.{side}"] = (lag_ms + self._kept_ms[side]) / 1000
            if progress.clock.now_ms != NEVER:
                status.lowest[f"clock_s.{side}"] = progress.clock.now_ms / 1000
        return status
