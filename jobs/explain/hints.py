"""Asks the stores on this machine where a key's records are. The records come from Kafka."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import fifokv
from jobs.evidence.commits import Entries
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.rows import RowsFailed, RowStore
from pipeline.model import Side
from pipeline.worker.local import stored_actions

_MOST_OFFSETS = 10_000

Hints = dict[tuple[Side, int], set[int]]  # offsets, by log and partition


def find_hints(job: Job, entries: Entries, key: bytes) -> Hints:
    """A store that is stale, or that its worker changes under us, only makes the search longer."""
    hints: Hints = defaultdict(set)
    folders, times_ms = sorted(job.store.path.glob("worker-*")), set()
    for folder in folders:
        with suppress(fifokv.Error, OSError):
            for partition, time_ms, offset in _requests(folder, key):
                hints["features", partition].add(offset)
                times_ms.add(time_ms)
    for folder in folders:
        with suppress(RowsFailed):
            for partition, offset in islice(_actions(job, folder, entries, key, times_ms), _MOST_OFFSETS):
                hints["actions", partition].add(offset)
    return hints


def _requests(folder: Path, key: bytes) -> Iterator[tuple[int, int, int]]:
    with fifokv.open(folder / "features", read_only=True) as store:
        for name in filter(str.isdigit, store.table_names()):  # The others are indexes.
            table = store.table(name)
            # A request whose key an earlier one holds is stored under the key, 0xff and its offset.
            reused = [stamp for _, stamp in table.scan_stamps(key + b"\xff")]
            yield from ((int(name), *stamp) for stamp in [*table.stamps([key]), *reused] if stamp)


def _actions(
    job: Job, folder: Path, entries: Entries, key: bytes, times_ms: set[int]
) -> Iterator[tuple[int, int]]:
    with closing(RowStore(folder / "rows", read_only=True)) as rows:
        for partition, entry in entries.items():
            position = entry.position
            if position.actions.newest_ms != NEVER and (actions := stored_actions(job, rows, entry)):
                for time_ms in times_ms or [position.actions.newest_ms]:
                    found = actions.of_key(position, key, time_ms - job.kept_ms, time_ms + job.kept_ms)
                    yield from ((partition, offset) for _, offset in found)
