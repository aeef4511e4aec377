"""Bounds a search."""

import time
from math import inf

RECORD_BYTES = 256  # what handling a record costs, however small it is


class Budget:
    def __init__(self, seconds: float, size_bytes: float = inf) -> None:
        self._deadline_s, self._left_bytes = time.monotonic() + seconds, size_bytes
        self.is_spent = False

    def spend(self, size_bytes: int) -> bool:
        """Whether one more record of this size may be read."""
        self._left_bytes -= size_bytes + RECORD_BYTES
        self.is_spent = self._left_bytes < 0 or time.monotonic() > self._deadline_s
        return not self.is_spent
