"""Gives rejected records to a join of their own, as if they came now and the job had forgotten nothing.

The join first takes their keys' other records and closes every window, writing nothing. What it writes
after that is what the rejected records add, by the same rules as for any record that comes after the close.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec.structs import replace

from jobs.evidence.scratch import blank_entry
from jobs.evidence.times import now_ms
from jobs.rejects.originals import Original
from jobs.rejects.verdicts import Summary, Verdict
from jobs.rejects.writing import Writer
from jobs.rejects.written import Written
from jobs.watched import WatchedFormats
from pipeline.job import Job
from pipeline.join.clock import NEVER, Clock
from pipeline.join.core import Join
from pipeline.join.position import Position
from pipeline.model import Formats, Pieces, Reason, Record, Request, Side, Subject
from pipeline.worker.local import LocalStore

_BATCH_RECORDS = 64
# What becomes of the actions in the window of a request that writes nothing, where it is not the same.
_OF_ACTIONS: dict[Verdict, Verdict] = {"still_invalid": "no_request", "done_before": "window_closed"}
_Place = tuple[Side, int, int]  # a partition and an offset in Kafka


class Rejoin:
    def __init__(
        self,
        job: Job,
        formats: Formats,
        store: LocalStore,
        written: Written,
        writer: Writer,
        summary: Summary,
    ) -> None:
        self._written, self._writer, self._summary = written, writer, summary
        local, self._position = store.open(blank_entry(job, 0)), Position.start()
        watched = WatchedFormats(formats, self._build)
        self._join = Join(job.unrouted, watched, local.requests, local.actions, self._position, self)
        self._is_replaying = False
        self._verdict: tuple[Verdict, str | None] | None = None  # on the record at hand
        self._waiting: dict[bytes, dict[int, _Place]] = defaultdict(dict)  # by key and offset here

    def recall(self, side: Side, records: Iterable[Record]) -> None:
        records = iter(records)
        while batch := list(islice(records, _BATCH_RECORDS)):
            self._add(side, batch)

    def close_windows(self) -> None:
        """With no features clock, no state goes."""
        self._position.features.clock, self._position.actions.clock = Clock(), Clock(-NEVER // 2)
        while not self._join.advance():
            pass
        self._is_replaying = True

    def replay(self, side: Side, original: Original) -> None:
        """All actions come first, so that a request finds them waiting."""
        position, self._verdict = self._position, None
        offset, duplicates = position.of(side).offset, position.counts["features.duplicate"]
        place, examples = (side, original.partition, original.record.offset), self._summary.examples
        self._add(side, [original.record])
        if side == "actions" and offset in position.waiting and not self._verdict:
            self._waiting[original.key][offset] = place
            return
        is_duplicate = position.counts["features.duplicate"] > duplicates
        otherwise: Verdict = "done_before" if is_duplicate else "no_example"
        verdict, error = self._verdict or (otherwise, None)
        self._summary.count(side, verdict, error)
        waiting = self._waiting.get(original.key, {}) if side == "features" else {}
        met = [waiting.pop(at) for at in list(waiting) if at not in position.waiting]
        has_written = self._summary.examples > examples
        self._summary.count(
            "actions", "with_request" if has_written else _OF_ACTIONS.get(verdict, verdict), records=len(met)
        )
        if has_written:
            self._writer.note([place, *met])

    def finish(self) -> None:
        self._summary.count("actions", "no_request", records=sum(map(len, self._waiting.values())))
        self._writer.commit()

    def examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        if examples:
            self._writer.add(time_ms, examples)
            self._summary.examples += len(examples)
            self._verdict = "replayed", None

    def reject(self, side: Side, offset: int, payload: bytes | None, reason: Reason, error: str) -> None:
        if reason != "late":
            self._verdict = "still_invalid", error
        elif not self._verdict:
            self._verdict = "window_closed", None

    def _add(self, side: Side, records: Sequence[Record]) -> None:
        numbered = enumerate(records, self._position.of(side).offset)
        self._join.add(side, [replace(record, offset=offset) for offset, record in numbered], now_ms())

    def _build(
        self, request: Request, key: bytes, time_ms: int, subjects: Sequence[Subject]
    ) -> Sequence[Pieces | None]:
        built = request.examples(key, time_ms, subjects)
        if not self._is_replaying:
            return [None] * len(built)
        new = [None if e is None or self._written.take(key, time_ms, b"".join(e)) else e for e in built]
        if new != list(built) and not self._verdict:
            self._verdict = "done_before", None
        return new
