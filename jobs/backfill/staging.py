"""One worker's whole output, staged for the backfill's one commit.

Examples may come in any order of time. Each folder still gets one file, or several large ones.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.job import Output
from pipeline.model import Pieces
from pipeline.output.destination import Destination, Staging
from pipeline.output.entry import Entry, File
from pipeline.output.periods import Periods

FILE_BYTES = 256 * 2**20
HELD_BYTES = 32 * 2**20


class BackfillStaging:
    def __init__(
        self, output: Output, destination: Destination, claim: Entry, worker: int, workers: int
    ) -> None:
        self._destination, self._claim, self._periods = destination, claim, Periods(output.partition_by)
        self._worker, self._workers = worker, workers
        self._parts: dict[int, list[Staging]] = {}  # by their folder's time; the last of each is open
        self._holding: set[Staging] = set()
        self._held_bytes = 0

    def add_examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        part = self._part(time_ms)
        before = part.size_bytes
        part.add_examples(time_ms, examples)
        self._hold(part, part.size_bytes - before)

    def add_reject(self, time_ms: int, line: bytes) -> None:
        part = self._part(time_ms)
        part.add_reject(time_ms, line)
        self._hold(part, len(line) + 1)

    def seal(self) -> list[File]:
        return [file for parts in self._parts.values() for part in parts for file in part.seal()]

    def discard(self) -> None:
        for parts in self._parts.values():
            for part in parts:
                part.discard()

    def _part(self, time_ms: int) -> Staging:
        parts = self._parts.setdefault(self._periods.start_of(time_ms), [])
        if not parts or parts[-1].size_bytes >= FILE_BYTES:
            # A file is named after the origin, and one entry's files in a folder need different names.
            origin = f"{self._claim.origin}-{len(parts) * self._workers + self._worker:05}"
            parts.append(self._destination.stage(replace(self._claim, origin=origin)))
        return parts[-1]

    def _hold(self, part: Staging, size_bytes: int) -> None:
        """Each part has a buffer of its own, and a year has thousands of parts."""
        self._holding.add(part)
        self._held_bytes += size_bytes
        if self._held_bytes >= HELD_BYTES:
            for holder in self._holding - {part}:  # The one in use empties its own, without a wait.
                holder.seal()
            self._holding, self._held_bytes = {part}, 0
