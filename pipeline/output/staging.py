"""The files of one commit, as they are written.

_staging/PARTITION-CLAIM-RANDOM                         while staged
examples/PERIOD/PARTITION-NUMBER-ORIGIN.tfrecord[.gz]   once published; NUMBER is the entry's
rejected/PERIOD/PARTITION-NUMBER-ORIGIN.jsonl
"""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path

from isal import igzip

from pipeline.job import Output
from pipeline.model import Pieces
from pipeline.output.entry import Entry, File
from pipeline.output.periods import Periods
from pipeline.records import tfrecord

_HELD_BYTES = 2**20
_FULL_BYTES = 512 * 2**20
_FULL_FILES = 256
_MAX_PIECES = 1024  # of one writev


class _StagedFile:
    def __init__(self, staged: Path, path: str, gzip: bool) -> None:
        self.staged, self.path, self._gzip = staged, path, gzip
        self.held: list[bytes] = []
        self.records = self.size_bytes = 0

    def write_held(self) -> None:
        """Opens the file each time, so that descriptors do not grow with the hours in a backlog."""
        pieces = [igzip.compress(b"".join(self.held), 1, mtime=0)] if self._gzip else self.held
        self.held = []
        with self.staged.open("ab", buffering=0) as file:
            for start in range(0, len(pieces), _MAX_PIECES):
                run = pieces[start : start + _MAX_PIECES]
                size, written = sum(map(len, run)), os.writev(file.fileno(), run)
                while written < size:  # The next write then says why the first fell short.
                    written += file.write(b"".join(run)[written:])
                self.size_bytes += size


class FileStaging:
    def __init__(self, output: Output, spool: Path, previous: Entry) -> None:
        self._output, self._spool, self._previous = output, spool, previous
        self._periods = Periods(output.partition_by)
        self._files: dict[tuple[str, int], _StagedFile] = {}
        self._held_bytes = self.size_bytes = 0

    @property
    def is_full(self) -> bool:
        return self.size_bytes >= _FULL_BYTES or len(self._files) >= _FULL_FILES

    def add_examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        gzip = self._output.compression == "gzip"
        for example in examples:
            self._add("examples", time_ms, ".tfrecord.gz" if gzip else ".tfrecord", tfrecord.frame(example))

    def add_reject(self, time_ms: int, line: bytes) -> None:
        self._add("rejected", time_ms, ".jsonl", [line, b"\n"])

    def seal(self) -> list[File]:
        self._write_held()
        return [File(f.staged.name, f.path, f.records, f.size_bytes) for f in self._files.values()]

    def discard(self) -> None:
        for file in self._files.values():
            file.staged.unlink(missing_ok=True)

    def _add(self, top: str, time_ms: int, suffix: str, pieces: list[bytes]) -> None:
        # A sealed folder never changes, so a straggler goes to the first one that is open.
        start_ms = self._periods.start_of(max(time_ms, self._previous.sealed_ms))
        if (file := self._files.get((top, start_ms))) is None:
            file = self._files[top, start_ms] = self._new_file(top, start_ms, suffix)
        file.held += pieces
        file.records += 1
        size = sum(map(len, pieces))
        self.size_bytes += size
        self._held_bytes += size
        if self._held_bytes >= _HELD_BYTES:
            self._write_held()

    def _new_file(self, top: str, start_ms: int, suffix: str) -> _StagedFile:
        entry = self._previous
        name = f"{entry.partition:05}-{entry.number + 1:012}-{entry.origin}{suffix}"
        staged = self._spool / f"{entry.partition:05}-{entry.claim:012}-{uuid.uuid4().hex}"
        self._spool.mkdir(parents=True, exist_ok=True)
        return _StagedFile(staged, f"{self._periods.folder(top, start_ms)}/{name}", suffix.endswith(".gz"))

    def _write_held(self) -> None:
        self._held_bytes = 0
        for file in self._files.values():
            if file.held:
                file.write_held()
