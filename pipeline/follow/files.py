"""Hands out a job's published files one at a time, oldest hour first across the partitions."""

from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import Failure
from pipeline.follow.backlog import Backlog, Due
from pipeline.follow.bookmark import Bookmark, report_loss
from pipeline.follow.shelf import open_shelf
from pipeline.job import Job

_PUBLISH_S = 5.0


class Stretch(NamedTuple):
    """The unread part of one file."""

    path: str  # local, and valid until the next poll
    compression: str  # as TensorFlow names it
    skip: int  # records that were read before
    records: int  # in the whole file; -1 if unknown
    opening: bytes  # with a number of records and `}`, the position inside the file
    position: bytes  # after the whole file


class FileFollower:
    def __init__(self, job: Job, bookmark: Bookmark, stop_at_end: bool, accept_data_loss: bool) -> None:
        self._output, self._shelf = job.output, open_shelf(job)
        self._stop_at_end, self._accept_data_loss = stop_at_end, accept_data_loss
        self._queues: dict[int, deque[Due]] = {}
        self._open = ExitStack()
        self.bookmark = bookmark
        self.has_ended = False
        self.pause_s = self._shelf.poll_s

    def poll(self) -> Stretch | None:
        """None when there is nothing to read now. After an OSError it can be called again."""
        self._open.close()
        if not self._queues and not self.has_ended:
            self._look()
        while self._queues:
            partition, due = self._first()
            path = self._open.enter_context(self._shelf.local(due.file.path, self._second(partition)))
            self._check(due, path)
            stretch = self._pass(partition, due, path or "")
            if path:
                return stretch
        self.has_ended = self._stop_at_end
        return None

    def close(self) -> None:
        self._open.close()

    def _look(self) -> None:
        backlog = Backlog(self._output, self._shelf, self.bookmark, self._accept_data_loss)
        backlog.survey(_PUBLISH_S if self._stop_at_end else 0)
        bookmark = self.bookmark
        if bookmark.reading in backlog.due:
            unfinished = bookmark.places[bookmark.reading].file
            if not any(due.file.path == unfinished for due in backlog.due[bookmark.reading][:1]):
                bookmark.reading, bookmark.records = None, 0  # It is gone, and the loss was accepted.
        bookmark.places, bookmark.oldest = backlog.places, backlog.oldest
        self._queues = {partition: deque(due) for partition, due in backlog.due.items() if due}
        self.has_ended = self._stop_at_end and not self._queues

    def _first(self) -> tuple[int, Due]:
        partition = self.bookmark.reading
        if partition is None:
            partition = min(self._queues, key=lambda number: _turn(self._queues[number][0]))
        return partition, self._queues[partition][0]

    def _second(self, first: int) -> str | None:
        heads = [
            queue[number == first] for number, queue in self._queues.items() if len(queue) > (number == first)
        ]
        return min(heads, key=_turn).file.path if heads else None

    def _check(self, due: Due, path: str | None) -> None:
        name, committed = f"{self._shelf.root}/{due.file.path}", due.file.size_bytes
        if path is None:
            report_loss(f"{name} was deleted before this reader came to it.", self._accept_data_loss)
        # TensorFlow says nothing of a file that is cut between two records.
        elif committed is not None and (found := Path(path).stat().st_size) != committed:
            raise Failure(
                f"{name} has {found:,} bytes, and was committed with {committed:,}.\n"
                "Restore it from a good copy, or delete it and pass --accept-data-loss."
            )

    def _pass(self, partition: int, due: Due, path: str) -> Stretch:
        bookmark, skip = self.bookmark, self.bookmark.records
        self._queues[partition].popleft()
        if not self._queues[partition]:
            del self._queues[partition]
        self.has_ended = self._stop_at_end and not self._queues
        bookmark.reading, bookmark.records = None, 0
        bookmark.places[partition] = due.during
        opening = bookmark.opening(partition)
        bookmark.places[partition] = due.after
        compression = "GZIP" if due.file.path.endswith(".gz") else ""
        return Stretch(path, compression, skip, due.file.records or -1, opening, bookmark.encode())


def _turn(due: Due) -> tuple[str, int]:
    return due.file.folder, due.file.number
