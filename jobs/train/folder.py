"""A trainer's folder.

checkpoint.npz   the weights, the optimizer, the layout and the position: one file, replaced whole
export/N/        SavedModels, numbered as TensorFlow Serving expects; each appears whole
"""

import fcntl
import os
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from jobs.train.layout import Layout
from pipeline.errors import Failure

VERSION = 1
_KEPT_EXPORTS = 3


class Checkpoint(NamedTuple):
    layout: Layout
    position: bytes
    examples: int  # learned from, in all runs
    state: list[Any]


class _Notes(msgspec.Struct):
    version: int
    layout: msgspec.Raw
    position: str
    examples: int


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._checkpoint, self._exports = path / "checkpoint.npz", path / "export"

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise Failure(
                f"Another trainer is using {self.path}.\nStop it, or name another --model."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def load(self) -> Checkpoint | None:
        if not self._checkpoint.exists():
            return None
        try:
            with np.load(self._checkpoint) as arrays:
                notes = msgspec.json.decode(arrays["notes"].tobytes(), type=_Notes)
                if notes.version != VERSION:
                    raise Failure(
                        f"{self._checkpoint} has format {notes.version}, and this release reads format "
                        f"{VERSION}.\nRun the release of fifojoin that wrote it, or name another --model."
                    )
                state = [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
            layout = msgspec.json.decode(notes.layout, type=Layout)
        except zipfile.BadZipFile, msgspec.DecodeError, ValueError, KeyError, EOFError:
            raise Failure(
                f"{self._checkpoint} is damaged.\nRestore it from a backup, or delete it to train anew."
            ) from None
        return Checkpoint(layout, notes.position.encode(), notes.examples, state)

    def save(self, checkpoint: Checkpoint) -> None:
        layout = msgspec.Raw(msgspec.json.encode(checkpoint.layout))
        notes = msgspec.json.encode(
            _Notes(VERSION, layout, checkpoint.position.decode(), checkpoint.examples)
        )
        draft = self._checkpoint.with_suffix(".draft")
        with draft.open("wb") as file:
            np.savez(file, *checkpoint.state, notes=np.frombuffer(notes, np.uint8))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._checkpoint)
        os.fsync(self._descriptor)

    def export(self, write: Callable[[Path], None]) -> Path:
        draft = self.path / "export.draft"
        shutil.rmtree(draft, ignore_errors=True)
        write(draft)
        self._exports.mkdir(exist_ok=True)
        numbers = sorted(int(path.name) for path in self._exports.iterdir() if path.name.isdecimal())
        exported = draft.rename(self._exports / str(max(numbers, default=0) + 1))
        for number in numbers[: 1 - _KEPT_EXPORTS]:
            shutil.rmtree(self._exports / str(number))
        return exported
