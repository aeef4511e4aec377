"""The examples and rejects that a job has published, in a folder, on S3 or in a topic."""

import re
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import chain

from jobs.evidence.commits import Entries
from jobs.evidence.logs import Logs
from jobs.evidence.times import now_ms
from jobs.inspect.reading import example_readers, reject_readers
from jobs.inspect.target import File
from pipeline.follow.shelf import open_shelf
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.output.bucket import STAGING
from pipeline.output.entry import Entry
from pipeline.output.periods import Periods
from pipeline.records.identity import MAX_AHEAD_MS

_TRANSACTION_S = 60  # Kafka aborts that of a dead worker before this.

Examples = Generator[tuple[str, bytes]]  # each with the place that it is in
Lines = Generator[bytes]


def _wait_ms(job: Job) -> int:
    """From an example's time until it is written."""
    return job.join.window_ms if job.join.emit == "on_close" else 0


def _start_ms(folder: str) -> int:
    year, month, day, hour, *_ = (
        [*map(int, re.findall(r"\d+", folder)), 0] if "=" in folder else (1970, 1, 1, 0)
    )
    return int(datetime(year, month, day, hour, tzinfo=UTC).timestamp()) * 1000


class _InFiles:
    def __init__(self, job: Job, entries: Entries) -> None:
        self._shelf, self._periods, self._entries = open_shelf(job), Periods(job.output.partition_by), entries
        self._wait_ms, self._retention_ms = _wait_ms(job), job.output.retention_ms

    def catch_up(self) -> None:
        """A commit's files can be read as soon as its entry can."""

    def whole_from_ms(self, partition: int) -> int:
        """The time from which retention has deleted no example, and will not while we read."""
        sealed_ms = max(entry.sealed_ms for entry in self._entries.values()) + (self._periods.length_ms or 0)
        return self._periods.start_of(sealed_ms - self._retention_ms) if self._retention_ms else NEVER

    def examples(
        self, partition: int | None, from_ms: int, through_ms: int, near_ms: Sequence[int]
    ) -> Examples:
        """Those of this time range and some others, starting where `near_ms` are likely to be."""
        entries = [entry for number, entry in self._entries.items() if partition in (None, number)]
        staged = self._staged("examples", partition)
        listed = self._example_files(entries, partition, from_ms, through_ms, near_ms)
        for name in chain(staged, (name for name in listed if name not in staged)):
            [reader] = example_readers([self._file(name, staged.get(name))])
            with closing(reader()) as examples:
                yield from ((f"{self._shelf.root}/{name}", example) for example in examples)

    def rejects(self, partition: int | None, from_ms: int) -> Lines:
        """Those since this time and some others, the newest files first."""
        staged = self._staged("rejected", partition)
        for reader in reject_readers([self._file(*names) for names in staged.items()]):
            yield from reader()
        for folder in reversed(self._folders("rejected", from_ms, -NEVER)):
            names = sorted(self._names(folder, partition, ".jsonl"), key=lambda n: n.rpartition("/")[2][6:])
            for reader in reject_readers(
                [self._file(name) for name in reversed(names) if name not in staged]
            ):
                yield from reader()

    def close(self) -> None:
        """Nothing is held."""

    def _staged(self, top: str, partition: int | None) -> dict[str, str]:
        """The last commits' files that their writers have not moved yet. They are there for good."""
        return {
            file.path: f"{STAGING}/{file.staged}"
            for number, entry in self._entries.items()
            if partition in (None, number)
            for file in entry.files
            if file.path.startswith(top) and self._shelf.size(f"{STAGING}/{file.staged}") is not None
        }

    def _example_files(
        self,
        entries: list[Entry],
        partition: int | None,
        from_ms: int,
        through_ms: int,
        near_ms: Sequence[int],
    ) -> Iterator[str]:
        def distance_ms(start_ms: float, end_ms: float) -> float:
            return min((max(start_ms - ms, ms - end_ms, 0) for ms in near_ms), default=0)

        first_ms = min((entry.position.first_ms for entry in entries), default=0)
        last_ms = max((entry.position.features.clock.now_ms for entry in entries), default=0)
        length_ms = self._periods.length_ms or -NEVER
        folders = [(_start_ms(folder), folder) for folder in self._folders("examples", from_ms, through_ms)]
        for start_ms, folder in sorted(folders, key=lambda pair: distance_ms(pair[0], pair[0] + length_ms)):
            names = self._names(folder, partition, ".tfrecord", ".tfrecord.gz")
            # Commits come at about even times, and a partition's files sort by their commit.
            begin_ms = max(start_ms, first_ms)
            each_ms = (min(start_ms + length_ms, last_ms - self._wait_ms) - begin_ms) / max(len(names), 1)
            guesses_ms = [begin_ms + (at + 0.5) * each_ms for at in range(len(names))]
            yield from (
                name
                for _, name in sorted(
                    zip(map(distance_ms, guesses_ms, guesses_ms, strict=True), names, strict=True)
                )
            )

    def _folders(self, top: str, from_ms: int, through_ms: int) -> list[str]:
        if not self._periods.length_ms:
            return [top]
        return list(self._periods.existing(self._shelf, top, self._periods.start_of(from_ms), through_ms + 1))

    def _names(self, folder: str, partition: int | None, *suffixes: str) -> list[str]:
        prefix = "" if partition is None else f"{partition:05}-"
        names = self._shelf.children(folder)
        return [f"{folder}/{name}" for name in names if name.startswith(prefix) and name.endswith(suffixes)]

    def _file(self, name: str, staged: str | None = None) -> File:
        @contextmanager
        def local() -> Iterator[str | None]:
            with (
                self._shelf.local(staged, None) if staged else nullcontext() as path,
                nullcontext(path) if path else self._shelf.local(name, None) as found,
            ):
                yield found

        return File(f"{self._shelf.root}/{name}", local)


class _InTopic:
    def __init__(self, job: Job) -> None:
        self._job, self._topic, self._logs = job, job.output.topic or "", Logs(job)

    def catch_up(self) -> None:
        """A transaction ends in one partition after another, so an entry can show before its examples."""
        logs, topic, deadline_s = self._logs, self._topic, time.monotonic() + _TRANSACTION_S
        numbers = list(logs.bounds(topic))
        ends = logs.cluster.high_watermarks(topic, numbers) if numbers else {}
        while any(end < ends[number] for number, (_, end) in logs.bounds(topic, fresh=True).items()):
            if time.monotonic() > deadline_s:
                raise OSError(f'a transaction on "{topic}" has been open for over {_TRANSACTION_S} s')
            time.sleep(0.05)

    def whole_from_ms(self, partition: int) -> int:
        """No example is far ahead of its message's timestamp."""
        [number] = self._partitions(self._topic, partition)
        if self._logs.bounds(self._topic)[number][0] == 0:
            return NEVER
        stamps_ms = [record.timestamp_ms or 0 for record in self._logs.first(self._topic, number)]
        return min(stamps_ms, default=now_ms()) + MAX_AHEAD_MS

    def examples(
        self, partition: int | None, from_ms: int, through_ms: int, near_ms: Sequence[int]
    ) -> Examples:
        """A message has the time of its commit, which may be any time after the example's."""
        logs, topic, wait_ms = self._logs, self._topic, _wait_ms(self._job)
        for number in self._partitions(topic, partition):
            start = logs.written_at(topic, number, from_ms - MAX_AHEAD_MS)
            likely = max(start, logs.written_at(topic, number, min(near_ms, default=from_ms) + wait_ms))
            for stretch in ((likely, 2**63), (start, likely)):
                with closing(logs.read(topic, number, *stretch)) as records:
                    for record in records:
                        yield f'"{topic}" [{number}] at offset {record.offset}', record.value or b""

    def rejects(self, partition: int | None, from_ms: int) -> Lines:
        logs, topic = self._logs, f"{self._topic}.rejected"
        for number in self._partitions(topic, partition):
            with closing(logs.read(topic, number, logs.written_at(topic, number, from_ms))) as records:
                yield from (record.value for record in records if record.value)

    def close(self) -> None:
        self._logs.close()

    def _partitions(self, topic: str, partition: int | None) -> list[int]:
        numbers = list(self._logs.bounds(topic))
        return numbers if partition is None or not numbers else [partition % len(numbers)]


Published = _InFiles | _InTopic


def open_published(job: Job, entries: Entries) -> Published:
    return _InTopic(job) if job.output.topic else _InFiles(job, entries)
