"""Feeds the files to the join, and stages what comes of them.

No clock is ever read, so nothing closes or expires until both logs are in, whatever their order.
"""

import shutil
import time
from collections.abc import Iterator, Mapping, Sequence

from jobs.backfill.formats import FileFormats
from jobs.backfill.inputs import FileLog
from jobs.backfill.progress import Bars
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.core import Join
from pipeline.join.first_records import FirstRecords
from pipeline.join.position import Position
from pipeline.model import SIDES, Formats, Pieces, Reason, Side
from pipeline.output.destination import Staging
from pipeline.output.rejects import reject_line
from pipeline.worker.local import LocalPartition

_MIB = 2**20


class FileJoin:
    def __init__(
        self,
        job: Job,
        formats: Formats,
        logs: Mapping[Side, FileLog],
        local: LocalPartition,
        staging: Staging,
    ) -> None:
        self._job, self._logs, self._staging = job, logs, staging
        self._formats = FileFormats(formats, logs)
        self.position = Position.start()
        self._join = Join(job, self._formats, local.requests, local.actions, self.position, self)
        self._first_rejects: dict[tuple[Side, Reason], str] = {}

    def run(self, bars: Bars) -> None:
        # Features first: an action then finds its request at once, and need not be stored to wait.
        for side in SIDES:
            self._read(self._logs[side], bars)
        counts, waiting = self.position.counts, self.position.waiting
        total = counts["windows.opened"] + len(waiting)
        bars.begin("closing windows", total)
        is_done = False
        while not is_done:
            is_done = self._join.finish()
            left = counts["windows.opened"] - counts["windows.closed"] + len(waiting)
            bars.show(total - left, counts["examples.positive"] + counts["examples.negative"], "examples")
            self._check_room()

    def warnings(self) -> Iterator[str]:
        """What may have kept records out of the examples, or made them all negatives."""
        counts = self.position.counts
        for (side, reason), first in self._first_rejects.items():
            yield f"Rejected {counts[f'{side}.{reason}']:,} of the {side} as {reason}. The first: {first}"
        if (offset := self._formats.first_ignored) is not None:
            ignored, first = counts["actions.ignored"], self._logs["actions"].place(offset)
            yield f"Ignored {ignored:,} of the actions, whose type the job does not name. The first: {first}"
        empty = [side for side in SIDES if not counts[f"{side}.read"]]
        for side in empty:
            yield f"The files of the {side} hold no records. Check the export that wrote them."
        if not empty and not counts["actions.joined"]:
            yield "No action was joined. Check the keys, the labels' types, the time zones and the window."

    def examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        self._staging.add_examples(time_ms, examples)

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None:
        log = self._logs[side]
        if (side, reason) not in self._first_rejects:
            self._first_rejects[side, reason] = f"{log.place(offset)}: {error}"
        self._staging.add_reject(_now_ms(), reject_line(reason, error, log.source(offset), payload, None))

    def _read(self, log: FileLog, bars: Bars) -> None:
        bars.begin(f"reading {log.side}", sum(path.stat().st_size for path in log.paths))
        first = FirstRecords(self._job, self._formats, log.side, log.place)
        for batch in log.batches():
            if not first.passed:
                first.see(batch)
            self._join.add(log.side, batch, _now_ms())
            bars.show(log.bytes_read, self.position.counts[f"{log.side}.read"], "records")
            self._check_room()
        if not first.passed:
            first.see((), are_all=True)

    def _check_room(self) -> None:
        """Stops short of a full disk, which a live job may share."""
        path = self._job.store.path
        disk = shutil.disk_usage(path)
        if disk.free < min(disk.total // 8, 1024 * _MIB):
            raise Failure(
                f"The disk of {path.parent} has only {disk.free // _MIB} MiB free, and a backfill stores all "
                "of its input, uncompressed, until it ends.\n"
                "Free some, or set `path` under [store] to a larger disk."
            )


def _now_ms() -> int:
    return time.time_ns() // 10**6
