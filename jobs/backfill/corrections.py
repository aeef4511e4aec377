"""Puts each correction among the examples of its action's time.

The join hands one over as its request's window closes, and windows close in the order of time. Written at
once, an hour's corrections would all come before its other examples, and a trainer would swing with them.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline.join.clock import NEVER
from pipeline.join.rows import Queue, RowStore
from pipeline.model import Pieces, Request, Subject

_STEP_ROWS = 64  # Each holds a whole example.


class Corrections:
    """They wait on disk, as there can be `correct_until` worth of them."""

    def __init__(self, path: Path, write: Callable[[int, Sequence[Pieces]], None]) -> None:
        self._rows, self._write = RowStore(path), write
        self._waiting = Queue(self._rows, 0, b"C", 1)
        self._serial = 0
        self._are_corrections = False

    def build(
        self, request: Request, key: bytes, time_ms: int, subjects: Sequence[Subject]
    ) -> Sequence[Pieces | None]:
        """What this builds is what `add` gets next."""
        self._are_corrections = bool(subjects[0].correction)
        return request.examples(key, time_ms, subjects)

    def add(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        if self._are_corrections:
            entries = [((time_ms, self._serial + at), b"".join(e)) for at, e in enumerate(examples)]
            self._rows.write(self._waiting.rows(entries))
            self._serial += len(entries)
        else:
            self.release(before_ms=time_ms)
            self._write(time_ms, examples)

    def release(self, before_ms: int = -NEVER) -> None:
        while due := self._waiting.take((NEVER, 0), (before_ms, 0), _STEP_ROWS)[0]:
            for (time_ms, _), example in due:
                self._write(time_ms, [[example]])

    def close(self) -> None:
        self._rows.close()
