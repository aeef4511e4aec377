"""What a reader must know of a worker's copy of a partition, in a JSON file that the worker replaces.

The store alone cannot say which of its records count, how old one may be, or whether it is the owner's copy.
"""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from pipeline.output.entry import Entry
from pipeline.query.fields import Layout

VERSION = 1
_EVERY_S = 1.0  # Output to a topic commits ten times as often.


class View(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    written_ms: int
    layout: Layout
    is_owner: bool
    whole_offset: int  # the copy has every request below it
    # The rest is from the last commit that the worker knows.
    origin: str
    claim: int
    time_ms: int
    partitions: int
    horizon_ms: int
    offsets: tuple[int, int]  # where a replay starts, and the next to read
    skipped: bytes  # a Roaring bitmap of 64 bits


def view_path(worker_folder: Path, number: int) -> Path:
    return worker_folder / "views" / f"{number}.json"


class ViewWriter:
    def __init__(self, path: Path, layout: Layout, entry: Entry, whole_offset: int) -> None:
        self._path, self._layout = path, layout
        self._entry, self._is_owner, self._whole_offset = entry, False, whole_offset
        self._due_s = 0.0

    def committed(self, entry: Entry, is_owner: bool) -> None:
        is_news = (entry.claim, entry.state, is_owner) != (self._entry.claim, "running", self._is_owner)
        self._entry, self._is_owner = entry, is_owner
        if is_news or time.monotonic() >= self._due_s:
            self._write()

    def saved(self, whole_offset: int) -> None:
        self._whole_offset = whole_offset
        self._write()

    def _write(self) -> None:
        entry, progress = self._entry, self._entry.position.features
        view = View(
            written_ms=time.time_ns() // 10**6,
            layout=self._layout,
            is_owner=self._is_owner,
            whole_offset=self._whole_offset,
            origin=entry.origin,
            claim=entry.claim,
            time_ms=entry.time_ms,
            partitions=entry.inputs.partitions,
            horizon_ms=entry.position.horizon_ms,
            offsets=(progress.replay_offset, progress.offset),
            skipped=progress.skipped.serialize(),
        )
        self._due_s = time.monotonic() + _EVERY_S
        draft = self._path.with_suffix(".new")
        # Not synced, and no reason to stop: the join never reads it, and the next commit writes it again.
        with suppress(OSError):
            draft.parent.mkdir(exist_ok=True)
            draft.write_bytes(msgspec.json.encode(view))
            draft.replace(self._path)
