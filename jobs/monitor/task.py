"""The monitor as a process that the supervisor runs."""

import logging
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import fifokv
from pipeline.errors import Failure
from pipeline.job import Job, Monitor
from pipeline.kafka.cluster import Cluster
from pipeline.metrics.status import Problems, Status
from pipeline.model import Record
from pipeline.quality.history import History
from pipeline.quality.publisher import prepare_topic
from pipeline.quality.summary import decode_summary

log = logging.getLogger(__name__)

_BUFFER_BYTES = 4 * 2**20
_RETRY_S = 1.0
_SAVE_S = 10.0  # Each save writes the open minutes again.


@dataclass(frozen=True)
class MonitorTask:
    job: Job
    monitor: Monitor
    end: int | None  # the offset to stop at

    def __call__(self, should_stop: Callable[[], bool], report: Callable[[Status], None]) -> None:
        try:
            with fifokv.open(self.monitor.path, buffer_bytes=_BUFFER_BYTES) as store:
                history = History(store, self.monitor)
                if self._find_start(history, should_stop):
                    self._merge(history, should_stop, report)
        except fifokv.Error as error:
            raise Failure(f"Cannot keep the history: {error}") from None

    def _find_start(self, history: History, should_stop: Callable[[], bool]) -> bool:
        cluster, topic, bookmark, problems = (
            Cluster(self.job.kafka),
            self.monitor.topic,
            history.bookmark,
            Problems(),
        )
        while not should_stop():
            try:
                prepare_topic(self.job, cluster)
                found, (low, end) = cluster.topic(topic), cluster.bounds(topic, [0])[0]
            except OSError as error:
                problems.note("kafka", f"Waiting for {error}", 30)
                time.sleep(_RETRY_S)
                continue
            if found and (found.id != bookmark.topic_id or bookmark.offset > end):
                bookmark.topic_id, bookmark.offset = found.id, low
            elif bookmark.offset < low:
                log.warning(
                    "Kafka has deleted %d unread summaries, so the history has a gap.", low - bookmark.offset
                )
                bookmark.offset = low
            return True
        return False

    def _merge(
        self, history: History, should_stop: Callable[[], bool], report: Callable[[Status], None]
    ) -> None:
        from jobs.faust_app.app import run_app

        merger = _Merger(self.job.name, history)

        def is_over() -> bool:
            report(Status(merger.counts.copy(), Counter(ready=1)))
            return should_stop() or (self.end is not None and history.bookmark.offset >= self.end)

        # The history holds the offset, so a group of its own spares a restart the wait for a dead member.
        group = f"{self.job.name}.monitor-{uuid.uuid4().hex[:8]}"
        try:
            if not is_over():
                run_app(self.job.kafka, group, self.monitor.topic, merger, is_over)
        except OSError as error:
            if not should_stop():
                log.warning("%s", error)
                sys.exit(1)  # Faust cannot be started twice in one process.
        history.save()
        is_over()


class _Merger:
    def __init__(self, job: str, history: History) -> None:
        self._job, self._history = job, history
        self._save_s = 0.0
        self._is_changed = False
        self.counts: Counter[str] = Counter()

    def begin(self, partition: int, committed: int | None) -> int:
        return self._history.bookmark.offset if partition == 0 else 0

    def forget(self) -> None:
        """The bookmark in memory says where to go on."""

    def take(self, partition: int, records: Sequence[Record], reached: int) -> None:
        if partition != 0:
            return
        for record in records:
            summary = decode_summary(record.value or b"")
            if summary is None or summary.job != self._job:
                log.warning("Skipping offset %d, which is not a summary of this job.", record.offset)
            else:
                self.counts["added" if self._history.add(summary) else "repeated"] += 1
            self._history.bookmark.offset, self._is_changed = record.offset + 1, True
            if self._history.is_full:
                self._history.save()
        self._history.bookmark.offset = reached

    def checkpoint(self) -> Mapping[int, int]:
        if self._is_changed and time.monotonic() >= self._save_s:
            self._history.save()
            self._is_changed, self._save_s = False, time.monotonic() + _SAVE_S
        return {}
