"""Works out which published files a reader has yet to read.

Recent files come from the commit log. It keeps few entries, so older ones come from a listing: a
file's name holds its partition and its entry's number. An entry is made only after the one before
it is published, so a listing is complete for all but the newest.
"""

import logging
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from pipeline.follow.bookmark import Bookmark, Place, foreign, report_loss
from pipeline.follow.shelf import Shelf
from pipeline.job import Output
from pipeline.join.clock import NEVER
from pipeline.output.bucket import STAGING
from pipeline.output.entry import Entry
from pipeline.output.files import FileDestination
from pipeline.output.periods import Periods

log = logging.getLogger(__name__)

_EXAMPLES = "examples"
_FILE_NAME = re.compile(r"(\d{5})-(\d{12})-(\w+)(?:-\d+)?\.tfrecord(?:\.gz)?")
# Fewer than the log keeps, as a number that has been pruned may hold a stale writer's entry.
_TRUSTED_ENTRIES = 48
_FOR_EVER_MS = 2**60


class Published(NamedTuple):
    number: int  # of its entry
    path: str
    records: int | None = None  # unknown once the entry is gone
    size_bytes: int | None = None

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]


@dataclass(frozen=True)
class Due:
    """A file to read, and the partition's place during and after it."""

    file: Published
    during: Place
    after: Place


class Backlog:
    """One look at the output, for a reader that has no files waiting."""

    def __init__(self, output: Output, shelf: Shelf, bookmark: Bookmark, accept_data_loss: bool) -> None:
        self._output, self._shelf, self._accept_data_loss = output, shelf, accept_data_loss
        self._bookmark, self._is_new = bookmark, not bookmark.places
        self._commits, self._periods = FileDestination(output, shelf), Periods(output.partition_by)
        self.places = dict(bookmark.places)  # each just before the partition's first file that is due
        self.oldest = bookmark.oldest
        self.due: dict[int, list[Due]] = {}

    def survey(self, patience_s: float) -> None:
        """Waits this long for a commit's files to appear. Those that do not are left for a later look."""
        partitions = self._commits.partitions()
        if self.places.keys() - set(partitions):
            raise foreign(self._shelf.root)
        entries = {n: found for n in partitions if (found := self._new_entries(n, patience_s))}
        if not entries:
            return
        starts = {
            n: self._bookmark.place(n, found[0].origin, self._shelf.root) or Place(found[0].origin, 0)
            for n, found in entries.items()
        }
        behind = [entries[n][-1] for n, start in starts.items() if start.number < entries[n][0].number]
        folders = self._folders() if behind or not self.oldest else []
        listed = self._list(folders, min(starts[head.partition].needed for head in behind)) if behind else {}
        kept_from = self._check_deletions(behind, starts, entries) if behind or self._is_new else ""
        for partition, found in entries.items():
            files = [f for f in listed.get((partition, found[0].origin), ()) if f.number < found[0].number]
            files += [Published(e.number, f.path, f.records, f.size_bytes) for e in found for f in e.files]
            self._queue(starts[partition], found[-1], [file for file in files if file.folder >= kept_from])
        self.oldest = self.oldest or next(iter(folders), "")

    def _new_entries(self, partition: int, patience_s: float) -> list[Entry]:
        """The newest run of entries that are published, and that the reader has not passed."""
        place = self.places.get(partition)
        start = place.number if place else 0
        if not (numbers := self._commits.numbers(partition)):
            return []
        if numbers[-1] < start - 1 or (numbers[-1] < start and place and place.file):
            raise foreign(self._shelf.root)
        # The entry before the start shows whether the log is still the same, when it has nothing new.
        wanted = range(numbers[-1], max(start - 1, numbers[-1] - _TRUSTED_ENTRIES), -1)
        if not wanted:
            if last := self._commits.read(partition, numbers[-1]):
                self._bookmark.place(partition, last.origin, self._shelf.root)
            return []
        entries: list[Entry] = []
        for number in wanted:
            if (entry := self._commits.read(partition, number)) is None:
                break
            entries.insert(0, entry)
        newest = self._commits.numbers(partition)[-1]
        entries = [entry for entry in entries if entry.number > newest - _TRUSTED_ENTRIES]
        if not entries:  # We slept, and the log has moved on.
            return self._new_entries(partition, patience_s)
        return entries if self._is_published(entries[-1], patience_s) else entries[:-1]

    def _is_published(self, entry: Entry, patience_s: float) -> bool:
        deadline_s = time.monotonic() + patience_s
        while any(self._shelf.size(f"{STAGING}/{file.staged}") is not None for file in entry.files):
            if time.monotonic() >= deadline_s:
                if patience_s:
                    log.warning(
                        "Leaving out the last commit of partition %d, whose writer has not published it. "
                        "The job's next run will.",
                        entry.partition,
                    )
                return False
            time.sleep(0.05)
        return True

    def _folders(self) -> list[str]:
        if not self._periods.length_ms:
            return [_EXAMPLES]
        return list(self._periods.existing(self._shelf, _EXAMPLES, NEVER, _FOR_EVER_MS))

    def _list(self, folders: list[str], first: str) -> dict[tuple[int, str], list[Published]]:
        listed = defaultdict(list)
        for folder in folders:
            for name in self._shelf.children(folder) if folder >= first else ():
                if match := _FILE_NAME.fullmatch(name):
                    listed[int(match[1]), match[3]].append(Published(int(match[2]), f"{folder}/{name}"))
        return listed

    def _check_deletions(
        self, behind: list[Entry], starts: dict[int, Place], entries: dict[int, list[Entry]]
    ) -> str:
        """A listing cannot show what is missing, but old folders go first. Returns the first to read."""
        heads = [found[-1] for found in entries.values()]
        kept_from = ""
        if retention_ms := self._output.retention_ms:
            open_ms = [head.sealed_ms for head in heads if head.state != "complete"]
            sealed_ms = min(open_ms) if open_ms else max(head.sealed_ms for head in heads)
            kept_from = self._folder_of(sealed_ms - retention_ms)
        # Listed again, as the deletion may have come during the first listing.
        oldest, root = next(iter(self._folders()), "~"), self._shelf.root
        has_deleted_to = oldest if "" < self.oldest < oldest else min(kept_from, oldest)
        for head in heads if self._is_new else behind:
            needed = starts[head.partition].needed or self._folder_of(head.position.first_ms)
            if "" < needed < has_deleted_to:
                if self._is_new:
                    log.warning("The retention has deleted the examples before %s/%s.", root, kept_from)
                    return kept_from
                report_loss(
                    f"The oldest folders of {root} have been deleted, and those from {needed} on "
                    "may have held examples that this reader had not read.",
                    self._accept_data_loss,
                )
                break
        return ""

    def _queue(self, start: Place, head: Entry, files: list[Published]) -> None:
        index, count = self._bookmark.shard
        last_begun = (start.number, start.file)
        is_unfinished = self._bookmark.reading == head.partition
        files = sorted(
            file
            for file in files
            if file.path.startswith(f"{_EXAMPLES}/")
            and (file[:2] > last_begun or (is_unfinished and file[:2] == last_begun))
            and xxh3_64_intdigest(file.path.encode()) % count == index
        )
        end = Place(head.origin, head.number + 1, needed=self._folder_of(head.sealed_ms))
        needed = [*accumulate((file.folder for file in reversed(files)), min, initial=end.needed)][::-1]
        self.places[head.partition] = Place(head.origin, *last_begun, needed[0]) if files else end
        self.due[head.partition] = [
            Due(
                file,
                Place(head.origin, file.number, file.path, needed[at]),
                Place(head.origin, file.number, file.path, needed[at + 1]) if at + 1 < len(files) else end,
            )
            for at, file in enumerate(files)
        ]

    def _folder_of(self, time_ms: int) -> str:
        return self._periods.folder(_EXAMPLES, self._periods.start_of(time_ms)) if time_ms >= 0 else ""
