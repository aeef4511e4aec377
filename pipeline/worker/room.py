"""Stops the features before the disk or the store's limit is reached, so that commits can still be made."""

import shutil
import time
from collections.abc import Iterable
from typing import Literal

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.worker.local import LocalStore
from pipeline.worker.partition import Partition

_MIB = 2**20
_STUCK_S = 5.0

Shortage = Literal["disk", "max_size"]


class Room:
    def __init__(self, job: Job, workers: int) -> None:
        self._job, self._workers = job, workers
        self._limit_bytes = job.store.max_bytes // workers if job.store.max_bytes else None
        self._stuck: tuple[float, int] | None = None  # since when, and at which size

    def store_options(self, partitions: int) -> dict[str, int]:
        """A file goes only whole, so a small limit needs small files."""
        if self._limit_bytes is None:
            return {}
        return {"file_bytes": max(_MIB, min(self._limit_bytes // (16 * partitions), 256 * _MIB))}

    def shortage(self, store: LocalStore, partitions: Iterable[Partition]) -> Shortage | None:
        """What is short, if anything. Raises Failure where waiting cannot help."""
        disk = shutil.disk_usage(store.path)
        if disk.free < min(disk.total // 8, 512 * _MIB):
            return "disk"
        if self._limit_bytes is None or (size_bytes := store.features.stats().disk_bytes) < self._limit_bytes:
            self._stuck = None
            return None
        partitions = [partition for partition in partitions if partition.entry]
        if self._stuck is None or self._stuck[1] != size_bytes or any(map(_can_still_expire, partitions)):
            self._stuck = (time.monotonic(), size_bytes)
        elif time.monotonic() - self._stuck[0] > _STUCK_S:
            raise self._too_small(size_bytes, partitions)
        return "max_size"

    def _too_small(self, size_bytes: int, partitions: list[Partition]) -> Failure:
        kept_ms = self._job.kept_ms
        spans_ms = [span_ms for partition in partitions if (span_ms := _stored_span_ms(partition))]
        growth = max(1.0, kept_ms * len(spans_ms) / sum(spans_ms)) if spans_ms else 2.0
        needed_mib = round(1.25 * size_bytes * growth * self._workers / _MIB)
        return Failure(
            f"{self._job.path.name}: the store has reached its max_size, and none of its records is old "
            f"enough to go. At this rate it needs about {needed_mib} MiB.\n"
            f'Set max_size = "{needed_mib}MiB" or more under [store], or add machines.'
        )


def _can_still_expire(partition: Partition) -> bool:
    """With the features stopped, only a restore, a commit or a lagging actions clock can free anything."""
    position = partition.join.position
    is_behind = position.actions.clock.now_ms < position.features.clock.now_ms
    may_move = is_behind and partition.wanted("actions") is not None
    return partition.is_restoring or (partition.is_live and (may_move or partition.is_busy))


def _stored_span_ms(partition: Partition) -> int:
    position = partition.join.position
    if position.features.newest_ms == NEVER:
        return 0
    return max(1, position.features.newest_ms - max(position.horizon_ms, position.first_ms))
