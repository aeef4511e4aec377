"""Feeds the files to the join, and stages what comes of them.

No clock is ever read, so nothing closes or expires until both logs are in, whatever their order.
"""

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

import fifokv
from jobs.backfill.corrections import Corrections
from jobs.backfill.formats import FileFormats
from jobs.backfill.inputs import FileLog
from jobs.backfill.outcome import Outcome
from jobs.backfill.progress import Bars
from jobs.backfill.staging import BackfillStaging
from jobs.watched import WatchedFormats
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.core import Join
from pipeline.join.first_records import FirstRecords
from pipeline.join.rows import RowsFailed
from pipeline.model import SIDES, Action, Formats, Pieces, Reason, Record, Side, Unusable
from pipeline.output.destination import open_destination
from pipeline.output.entry import Entry
from pipeline.output.rejects import reject_line
from pipeline.worker.local import LocalStore

_MIB = 2**20


@dataclass(frozen=True)
class Share:
    """One worker's part of the keys. Every worker reads all of the files."""

    job: Job
    logs: Mapping[Side, FileLog]
    claim: Entry
    workers: int
    index: int


class FileJoin:
    def __init__(self, share: Share, formats: Formats, bars: Bars) -> None:
        self._share, self._job, self._logs, self._bars = share, share.job, share.logs, bars
        self._formats = FileFormats(formats, share.logs)
        self._outcome = Outcome()
        self._staging = BackfillStaging(
            self._job.output, open_destination(self._job), share.claim, share.index, share.workers
        )
        self._corrections: Corrections | None = None

    def run(self) -> Outcome:
        job, share, outcome = self._job, self._share, self._outcome
        max_bytes = job.store.max_bytes and job.store.max_bytes // share.workers
        store = LocalStore(job, job.store.path / f"worker-{share.index}", max_bytes=max_bytes)
        with ExitStack() as on_failure:
            on_failure.callback(self._staging.discard)
            try:
                local = store.open(share.claim)
                formats: Formats = self._formats
                # With no folders by time, a correction can stay beside its example, which is better still.
                if job.join.correct_until_ms is not None and job.output.partition_by != "none":
                    self._corrections = Corrections(store.path / "corrections", self._staging.add_examples)
                    formats = WatchedFormats(formats, self._corrections.build)
                join = Join(job, formats, local.requests, local.actions, outcome.position, self)
                # Features first: an action then finds its request at once, and need not be stored to wait.
                for side in SIDES:
                    self._read(join, self._logs[side])
                self._finish(join)
            finally:
                with suppress(fifokv.Error, RowsFailed):  # Nothing in it is needed again.
                    store.close()
                    if self._corrections:
                        self._corrections.close()
            outcome.files = self._staging.seal()
            on_failure.pop_all()
        if self._formats.first_ignored is not None:
            outcome.note("actions", "ignored", self._formats.first_ignored)
        return outcome

    def examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        (self._corrections.add if self._corrections else self._staging.add_examples)(time_ms, examples)

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None:
        self._outcome.note(side, reason, offset, error)
        source = self._logs[side].source(offset)
        self._staging.add_reject(_now_ms(), reject_line(reason, error, source, payload, None))

    def _read(self, join: Join, log: FileLog) -> None:
        self._bars.begin(f"reading {log.side}", sum(path.stat().st_size for path in log.paths))
        first, count = FirstRecords(self._job, self._formats, log.side, log.place), 0
        for batch in log.batches():
            count += len(batch)
            if not first.passed:
                first.see(batch)
            if self._share.workers > 1:
                batch = [record for record in batch if self._owner(log.side, record) == self._share.index]
            join.add(log.side, batch, _now_ms())
            self._bars.show(log.bytes_read, f"{count:,} records")
            self._check_room()
        if not first.passed:
            first.see((), are_all=True)

    def _owner(self, side: Side, record: Record) -> int:
        key = None
        try:
            if side == "features":
                key, _ = self._formats.identify(record)
            elif isinstance(action := self._formats.action(record), Action):
                key = action.key
        except Unusable:
            pass
        return (record.offset if key is None else xxh3_64_intdigest(key)) % self._share.workers

    def _finish(self, join: Join) -> None:
        counts, waiting = join.position.counts, join.position.waiting
        total = counts["windows.opened"] + len(waiting)
        self._bars.begin("writing examples", total)
        while not join.finish():
            self._bars.show(total - len(waiting) - counts["windows.opened"] + counts["windows.closed"])
            self._check_room()
        if self._corrections:
            self._corrections.release()
        self._bars.show(total)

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
