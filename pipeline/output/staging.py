"""The files of one commit, as they are written.

_staging/PARTITION-CLAIM-RANDOM                         while staged
examples/PERIOD/PARTITION-NUMBER-ORIGIN.tfrecord[.gz]   once published; NUMBER is the entry's
rejected/PERIOD/PARTITION-NUMBER-ORIGIN.jsonl
"""

import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pipeline.job import Output
from pipeline.model import Pieces
from pipeline.output.entry import Entry, File
from pipeline.output.periods import Periods
from pipeline.output.spool import SpooledFile
from pipeline.records import tfrecord

_HELD_BYTES = 32 * 2**20  # for all partitions together
_FULL_BYTES = 512 * 2**20
_FULL_FILES = 256

_writers = ThreadPoolExecutor(2, "spool")


class _StagedFile:
    def __init__(self, spooled: SpooledFile, path: str) -> None:
        self.spooled, self.path = spooled, path
        self.held: list[bytes] = []
        self.records = 0


class FileStaging:
    def __init__(self, output: Output, spool: Path, previous: Entry) -> None:
        self._output, self._spool, self._previous = output, spool, previous
        self._periods = Periods(output.partition_by)
        self._files: dict[tuple[str, int], _StagedFile] = {}
        self._held_bytes = self.size_bytes = 0
        self._most_held_bytes = max(2**18, _HELD_BYTES // max(8, previous.inputs.partitions))
        self._writing: Future[None] | None = None

    @property
    def is_full(self) -> bool:
        return self.size_bytes >= _FULL_BYTES or len(self._files) >= _FULL_FILES

    def add_examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        suffix = ".tfrecord.gz" if self._output.compression == "gzip" else ".tfrecord"
        if examples:
            self._add("examples", time_ms, suffix, map(tfrecord.frame, examples))

    def add_reject(self, time_ms: int, line: bytes) -> None:
        self._add("rejected", time_ms, ".jsonl", [[line, b"\n"]])

    def seal(self) -> list[File]:
        _write(self._take_held())
        for file in self._files.values():
            file.spooled.cut_padding()
        return [
            File(f.spooled.path.name, f.path, f.records, f.spooled.size_bytes) for f in self._files.values()
        ]

    def discard(self) -> None:
        if self._writing:
            self._writing.exception()
        for file in self._files.values():
            file.spooled.path.unlink(missing_ok=True)

    def _add(self, top: str, time_ms: int, suffix: str, records: Iterable[list[bytes]]) -> None:
        # A sealed folder never changes, so a straggler goes to the first one that is open.
        start_ms = self._periods.start_of(max(time_ms, self._previous.sealed_ms))
        if (file := self._files.get((top, start_ms))) is None:
            file = self._files[top, start_ms] = self._new_file(top, start_ms, suffix)
        for pieces in records:
            file.held += pieces
            file.records += 1
            size = sum(map(len, pieces))
            self.size_bytes += size
            self._held_bytes += size
            if self._held_bytes >= self._most_held_bytes:
                self._writing = _writers.submit(_write, self._take_held())

    def _new_file(self, top: str, start_ms: int, suffix: str) -> _StagedFile:
        entry = self._previous
        name = f"{entry.partition:05}-{entry.number + 1:012}-{entry.origin}{suffix}"
        staged = self._spool / f"{entry.partition:05}-{entry.claim:012}-{uuid.uuid4().hex}"
        self._spool.mkdir(parents=True, exist_ok=True)
        return _StagedFile(
            SpooledFile(staged, suffix.endswith(".gz")), f"{self._periods.folder(top, start_ms)}/{name}"
        )

    def _take_held(self) -> list[tuple[SpooledFile, list[bytes]]]:
        """Waits for the batch before, so that a slow disk holds the partition back."""
        if self._writing:
            self._writing.result()
        batch = [(file.spooled, file.held) for file in self._files.values() if file.held]
        for file in self._files.values():
            file.held = []
        self._held_bytes = 0
        return batch


def _write(batch: list[tuple[SpooledFile, list[bytes]]]) -> None:
    for spooled, pieces in batch:
        spooled.append(pieces)
