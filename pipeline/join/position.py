"""Everything about one partition's join that changes, small enough to go into each commit.

The local store holds only facts copied from the logs, each with its offset, and never updates one.
A position says which of those facts count. So going back to a commit needs no undo: what is ahead
of it does not count, and what is behind it can be copied from the logs again with no decision to make.
"""

import copy
from collections import Counter
from typing import Self

from msgspec import Struct, field
from pyroaring import BitMap64

from pipeline.join.clock import NEVER, Clock
from pipeline.join.sources import Sources
from pipeline.model import Side

_MAX_MARKS = 32


class Progress(Struct):
    """One log."""

    offset: int  # the next to read
    # (offset, the newest time stored before it). The first is where a replay starts.
    marks: list[tuple[int, int]]
    newest_ms: int = NEVER
    clock: Clock = field(default_factory=Clock)
    skipped: BitMap64 = field(default_factory=BitMap64)  # offsets that were read and not stored

    @property
    def replay_offset(self) -> int:
        return self.marks[0][0]

    def counts(self, offset: int) -> bool:
        """Whether a stored fact with this offset is part of the history that led here."""
        return self.marks[0][0] <= offset < self.offset and offset not in self.skipped

    def move_replay_start(self, oldest_needed_ms: int) -> None:
        marks = [*self.marks, (self.offset, self.newest_ms)]
        while len(marks) > 1 and marks[1][1] < oldest_needed_ms:
            del marks[0]
        if len(marks) > _MAX_MARKS:
            del marks[min(range(1, len(marks) - 1), key=lambda i: marks[i + 1][1] - marks[i - 1][1])]
        self.marks = list(dict.fromkeys(marks))


class Position(Struct):
    features: Progress
    actions: Progress
    first_ms: int = NEVER  # the time of the first request
    horizon_ms: int = NEVER  # requests older than this are gone
    closed: tuple[int, int] = (NEVER, 0)  # windows of requests below this (time, offset) have closed
    # Kafka no longer had the actions before this time, so a window that starts before it is skipped.
    actions_from_ms: int = NEVER
    waiting: BitMap64 = field(default_factory=BitMap64)  # actions that have no outcome yet
    strays: BitMap64 = field(default_factory=BitMap64)  # waiting actions whose key has been seen
    late: BitMap64 = field(default_factory=BitMap64)  # actions that came after their window's close
    failed: BitMap64 = field(default_factory=BitMap64)  # requests rejected when an example was due
    # Request's offset -> where its window starts, if an earlier request with its key overlaps it.
    overlaps: dict[int, int] = {}
    counts: dict[str, int] = field(default_factory=Counter)
    sources: Sources = field(default_factory=Sources)  # of routed actions

    def __post_init__(self) -> None:
        self.counts = Counter(self.counts)

    @classmethod
    def start(cls, features_offset: int = 0, actions_offset: int = 0, actions_from_ms: int = NEVER) -> Self:
        return cls(
            Progress(features_offset, [(features_offset, NEVER)]),
            Progress(actions_offset, [(actions_offset, NEVER)]),
            actions_from_ms=actions_from_ms,
        )

    def of(self, side: Side) -> Progress:
        return self.features if side == "features" else self.actions

    def snapshot(self, early_ms: int) -> Self:
        """Forgets what no replay will need, and returns a copy."""
        self.features.move_replay_start(self.horizon_ms)
        self.actions.move_replay_start(self.horizon_ms - early_ms)
        for offsets, progress in (
            (self.features.skipped, self.features),
            (self.failed, self.features),
            (self.actions.skipped, self.actions),
            (self.late, self.actions),
            (self.waiting, self.actions),
            (self.strays, self.actions),
        ):
            if progress.replay_offset:
                offsets.remove_range(0, progress.replay_offset)
        self.overlaps = {at: ms for at, ms in self.overlaps.items() if at >= self.features.replay_offset}
        return copy.deepcopy(self)
