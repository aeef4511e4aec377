"""Output as files, in a folder or on S3, with the commit log beside them.

_commits/PARTITION/NUMBER.json
"""

import re
from contextlib import suppress

from pipeline.errors import Failure
from pipeline.job import Output
from pipeline.join.clock import NEVER
from pipeline.output.bucket import STAGING, Bucket
from pipeline.output.destination import Fenced, Staging
from pipeline.output.entry import Entry, decode_entry, encode_entry
from pipeline.output.periods import Periods
from pipeline.output.staging import FileStaging

PARSE_SPEC = "parse_spec.json"
_COMMITS = "_commits"
_ENTRY_NAME = re.compile(r"\d{12}\.json")
_STAGED_NAME = re.compile(r"(\d{5})-(\d{12})-")


def _entry_name(partition: int, number: int) -> str:
    return f"{_COMMITS}/{partition:05}/{number:012}.json"


def _moves(entry: Entry) -> list[tuple[str, str]]:
    return [(f"{STAGING}/{file.staged}", file.path) for file in entry.files]


class FileDestination:
    max_reject_bytes: int | None = None

    def __init__(self, output: Output, bucket: Bucket, kept_entries: int = 64) -> None:
        self._output, self._kept_entries = output, kept_entries
        self._periods = Periods(output.partition_by)
        self._marked_ms = NEVER
        self._slowest = 0  # the partition that last held a mark back, which is asked first
        self.bucket = bucket

    def prepare(self, partitions: int, parse_spec: bytes) -> None:
        if self.bucket.read(PARSE_SPEC) != parse_spec:
            self.bucket.put(PARSE_SPEC, parse_spec)
        if self.bucket.create(PARSE_SPEC, parse_spec):
            raise Failure(
                f"{self.bucket.root} lets a conditional write replace a file, so two workers "
                f"could both commit.\n"
                "Use a server that honours `If-None-Match: *`."
            )

    def partitions(self) -> list[int]:
        return [int(name) for name in self.bucket.children(_COMMITS) if name.isdigit()]

    def numbers(self, partition: int) -> list[int]:
        """Of the entries that are still kept, in order."""
        names = self.bucket.children(f"{_COMMITS}/{partition:05}")
        return [int(name[:12]) for name in names if _ENTRY_NAME.fullmatch(name)]

    def read(self, partition: int, number: int) -> Entry | None:
        name = _entry_name(partition, number)
        data = self.bucket.read(name)
        return None if data is None else decode_entry(data, f"{self.bucket.root}/{name}")

    def latest(self, partition: int) -> Entry | None:
        numbers = self.numbers(partition)
        while numbers:
            entry = self.read(partition, numbers[-1])
            # Had we slept since listing, the entry could be gone, or a stale writer's under its number.
            listed, numbers = numbers[-1], self.numbers(partition)
            if entry and numbers and numbers[-1] - listed < self._kept_entries:
                return entry
        return None

    def take_over(self, partition: int) -> None:
        """The claim itself fences."""

    def stage(self, previous: Entry) -> Staging:
        return FileStaging(self._output, self.bucket.spool, previous)

    def append(self, entry: Entry, staging: Staging | None) -> None:
        name, data = _entry_name(entry.partition, entry.number), encode_entry(entry)
        try:
            self.bucket.secure([file.staged for file in entry.files])
            created = self.bucket.create(name, data)
        except OSError:
            if (found := self.bucket.read(name)) is None:
                raise
            created = found == data
        # A client that retries after a lost reply finds its own entry in the way.
        if not created and self.bucket.read(name) != data:
            raise Fenced
        # Old entries are pruned, so a writer that slept long can create a number again. The newest never is.
        if self.numbers(entry.partition)[-1] != entry.number:
            raise Fenced

    def publish(self, entry: Entry) -> None:
        self.bucket.move(_moves(entry))

    def tidy(self, entry: Entry, previous: Entry | None) -> None:
        is_claim = entry.number == entry.claim
        if is_claim or entry.number % 16 == 0:
            old = [
                number
                for number in self.numbers(entry.partition)
                if number <= entry.number - self._kept_entries
            ]
            self.bucket.delete(_entry_name(entry.partition, number) for number in old)
            self._delete_abandoned(entry)
        moved = is_claim or previous is None or previous.sealed_ms != entry.sealed_ms
        if self._periods.length_ms and (
            (moved and entry.sealed_ms > self._marked_ms) or entry.state == "complete"
        ):
            self._mark_finished(entry.inputs.partitions)

    def release(self, partition: int) -> None:
        """Nothing is held."""

    def close(self) -> None:
        """Nothing is held."""

    def _delete_abandoned(self, entry: Entry) -> None:
        """Earlier owners' files that an entry names were published before our claim. The rest are waste."""

        def is_abandoned(name: str) -> bool:
            match = _STAGED_NAME.match(name)
            return match is not None and int(match[1]) == entry.partition and int(match[2]) < entry.claim

        self.bucket.delete(
            f"{STAGING}/{name}" for name in self.bucket.children(STAGING) if is_abandoned(name)
        )
        with suppress(FileNotFoundError):
            for path in self.bucket.spool.iterdir():
                if is_abandoned(path.name):
                    path.unlink(missing_ok=True)

    def _mark_finished(self, partitions: int) -> None:
        """Gives `_SUCCESS` to the folders that every partition has sealed, and applies the retention."""
        entries = []
        for partition in [*range(self._slowest, partitions), *range(self._slowest)]:
            entry = self.latest(partition)
            if entry is None or (entry.sealed_ms <= self._marked_ms and entry.state != "complete"):
                self._slowest = partition
                return
            entries.append(entry)
        open_ms = [entry.sealed_ms for entry in entries if entry.state != "complete"]
        sealed_ms = min(open_ms) if open_ms else max(entry.sealed_ms for entry in entries)
        self.bucket.move([move for entry in entries for move in _moves(entry)])
        if self._output.retention_ms:
            kept_from_ms = self._periods.start_of(sealed_ms - self._output.retention_ms)
            self._delete_before(kept_from_ms)
            self._marked_ms = max(self._marked_ms, kept_from_ms)
        # Marks are made oldest first, so the newest one shows how far anyone has come.
        unmarked = []
        for folder in reversed(
            list(self._periods.existing(self.bucket, "examples", self._marked_ms, sealed_ms))
        ):
            if self.bucket.read(f"{folder}/_SUCCESS") is not None:
                break
            unmarked.append(folder)
        for folder in reversed(unmarked):
            self.bucket.create(f"{folder}/_SUCCESS", b"")
        self._marked_ms = max(self._marked_ms, sealed_ms)

    def _delete_before(self, time_ms: int) -> None:
        for top in ("examples", "rejected"):
            for folder in list(self._periods.existing(self.bucket, top, NEVER, time_ms)):
                self.bucket.delete([f"{folder}/_SUCCESS"])  # First, so that no marked folder is partial.
                self.bucket.delete_folder(folder)
            for day in list(Periods("day").existing(self.bucket, top, NEVER, time_ms - 86_399_999)):
                self.bucket.delete_folder(day)
