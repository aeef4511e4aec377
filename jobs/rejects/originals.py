"""Reads rejected records from Kafka again and mends them. A reject lacks their key, headers and timestamp."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from pyroaring import BitMap64

from jobs.evidence.commits import Entries
from jobs.evidence.logs import Logs
from jobs.evidence.outcomes import read_rejects
from jobs.evidence.published import open_published
from jobs.rejects.verdicts import Summary
from jobs.rejects.writing import Writer
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.model import SIDES, Action, Formats, Record, Side, Unusable

Fix = Callable[[Side, bytes], object]


class Original(NamedTuple):
    partition: int
    key: bytes
    time_ms: int
    record: Record  # mended
    holds_key: bool  # The job stored it and failed on it later, so it took its retries for duplicates.
    is_replayed: bool
    is_late: bool  # It was rejected as late, and the fix has left it as it was.


def identify(formats: Formats, side: Side, record: Record) -> tuple[bytes, int] | None:
    """None for an action of a type that the job ignores. Raises Unusable."""
    if side == "features":
        return formats.identify(record)
    action = formats.action(record)
    return (action.key, action.time_ms) if isinstance(action, Action) else None


class Originals:
    """Those that can be read now wait in files, so that each is mended once and none is held in memory."""

    def __init__(self, job: Job, formats: Formats, fix: Fix | None, folder: Path, summary: Summary) -> None:
        self._job, self._formats, self._fix, self._folder, self._summary = job, formats, fix, folder, summary
        self._late: dict[tuple[Side, int], BitMap64] = defaultdict(BitMap64)
        self.offsets: dict[tuple[Side, int], BitMap64] = defaultdict(BitMap64)  # of all, by partition

    def gather(self, entries: Entries, logs: Logs, from_ms: int, writer: Writer) -> None:
        self._list(entries, from_ms)
        for side in SIDES:
            with (self._folder / f"{side}.mended").open("wb") as file:
                for partition in sorted(entries):
                    offsets = self.offsets[side, partition]
                    done = BitMap64([at for at in offsets if writer.has_replayed(side, partition, at)])
                    self._summary.count(side, "done_before", records=len(done))
                    missing = offsets - done
                    for record in logs.pick(getattr(self._job, side).topic, partition, offsets):
                        missing.discard(record.offset)
                        if original := self._read(side, partition, record, record.offset in done):
                            pickle.dump(original, file)
                    self._summary.count(side, "deleted", records=len(missing))

    def of(self, side: Side) -> Iterator[Original]:
        with (self._folder / f"{side}.mended").open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def _list(self, entries: Entries, from_ms: int) -> None:
        # A request may be rejected long after its actions were, and must not be replayed without them.
        actions_from_ms = max(0, from_ms - self._job.kept_ms)
        with closing(open_published(self._job, entries)) as published:
            for side, since_ms in zip(SIDES, (from_ms, actions_from_ms), strict=True):
                for reject, _ in read_rejects(published.rejects(None, since_ms)):
                    partition, offset = reject.source.partition, reject.source.offset
                    entry = entries.get(partition)
                    # One of a later commit than those that were read is left for the next replay.
                    if reject.side(self._job) == side and entry and offset < entry.position.of(side).offset:
                        self.offsets[side, partition].add(offset)
                        if reject.reason == "late":
                            self._late[side, partition].add(offset)

    def _read(self, side: Side, partition: int, record: Record, is_replayed: bool) -> Original | None:
        mended, holds_key = self._mended(side, record), False
        try:
            identity = identify(self._formats, side, mended)
        except Unusable as error:
            self._summary.count(side, "still_invalid", str(error), records=not is_replayed)
            return None
        if identity is None:
            self._summary.count(side, "no_example", records=not is_replayed)
            return None
        was_late = record.offset in self._late[side, partition]
        if side == "features" and not was_late:
            with suppress(Unusable):
                holds_key = self._formats.identify(record)[0] == identity[0]
        return Original(partition, *identity, mended, holds_key, is_replayed, was_late and mended == record)

    def _mended(self, side: Side, record: Record) -> Record:
        if self._fix is None or record.value is None:
            return record
        try:
            value = self._fix(side, record.value)
        except Exception as error:
            raise Failure(
                f"--fix raised {repr(error)[:500]} on offset {record.offset} of the {side}.\n"
                "Have it return None for a payload that it does not mend. Nothing was written."
            ) from None
        if not isinstance(value, bytes | str | None):
            raise Failure(f"--fix returned a {type(value).__name__}.\nHave it return bytes, text or None.")
        if value is None:
            return record
        return replace(record, value=value.encode() if isinstance(value, str) else value)
