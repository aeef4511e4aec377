"""What a job has done lately, from older entries of its commit log. Totals hide a sudden change."""

from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from jobs.evidence.commits import THREADS, Entries, totals
from jobs.evidence.logs import Logs
from jobs.status.report import Recent
from pipeline.job import Job
from pipeline.output.destination import Destination
from pipeline.output.entry import Entry, decode_entry
from pipeline.output.files import FileDestination

_RECENT_MS = 5 * 60_000
_KEEP_MS = 60_000  # spares a live view most of its requests
_TRIED_MESSAGES = 16


class History:
    def __init__(self, job: Job, destination: Destination) -> None:
        self._job, self._destination = job, destination
        self._span_ms = max(_RECENT_MS, 5 * job.output.roll_ms)
        self._earlier: Entries = {}
        self._asked_ms = 0

    def recent(self, entries: Entries, now_ms: int) -> Recent:
        """Of the last five minutes, or as far back as the log reaches."""
        if now_ms - self._asked_ms > _KEEP_MS or self._earlier.keys() != entries.keys():
            self._earlier, self._asked_ms = self._read(entries, now_ms - self._span_ms), now_ms
        start_ms = self._asked_ms - self._span_ms
        spans_ms = [now_ms - max(entry.time_ms, start_ms) for entry in self._earlier.values()]
        counts = totals(entries.values()) - totals(self._earlier.values())
        return Recent(round(max(sum(spans_ms) / len(spans_ms), 1) / 1000, 3), dict(sorted(counts.items())))

    def _read(self, entries: Entries, time_ms: int) -> Entries:
        def earlier(find: Callable[[int, int], Entry | None], last: Entry) -> Entry:
            return (last.time_ms > time_ms and find(last.partition, time_ms)) or last

        if isinstance(self._destination, FileDestination):
            with ThreadPoolExecutor(THREADS) as threads:
                found = threads.map(partial(earlier, partial(_in_files, self._destination)), entries.values())
                return {entry.partition: entry for entry in found}
        with closing(Logs(self._job)) as logs:
            find = partial(_in_topic, logs, f"{self._job.output.topic}.commits")
            return {number: earlier(find, last) for number, last in entries.items()}


def _in_files(destination: FileDestination, partition: int, time_ms: int) -> Entry | None:
    def written_ms(number: int) -> int:
        entry = destination.read(partition, number)
        return entry.time_ms if entry else 0

    numbers = destination.numbers(partition)
    after = bisect_right(numbers, time_ms, key=written_ms)
    return next(filter(None, (destination.read(partition, n) for n in numbers[max(after - 1, 0) :])), None)


def _in_topic(logs: Logs, topic: str, partition: int, time_ms: int) -> Entry | None:
    # Each entry is followed by its transaction's marker, and the one wanted is the last before this time.
    start = logs.written_at(topic, partition, time_ms) - 2
    for record in logs.first(topic, partition, start, _TRIED_MESSAGES):
        if dict(record.headers or ()).get("parts") == b"1":
            return decode_entry(record.value or b"", f'An entry of "{topic}" [{partition}]')
    return None
