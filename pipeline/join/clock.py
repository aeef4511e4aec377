"""How far in event time one log of one partition has come."""

from collections.abc import Sequence

from msgspec import Struct

NEVER = -(2**60)

# A wrong date comes from one device, so a jump counts once this many keys in a row agree on it.
_WITNESSES = 4
_SMALLEST_JUMP_MS = 1000


class Clock(Struct):
    now_ms: int = NEVER
    last_ms: int = NEVER  # the reading of the last record, believed or not
    unconfirmed: list[tuple[int, bytes]] = []

    def observe(self, times_ms: Sequence[int], keys: Sequence[bytes], grace_ms: int) -> None:
        """Moves forward with a batch of records. The result does not depend on how they are batched."""
        jump_ms = max(grace_ms, _SMALLEST_JUMP_MS)
        for time_ms, key in zip(times_ms, keys, strict=True):
            if time_ms > self.now_ms + jump_ms:
                self._witness(time_ms, key, jump_ms)
                continue
            if time_ms > self.now_ms:
                self.now_ms = time_ms
            if self.unconfirmed:
                self.unconfirmed = []
        if times_ms:
            self.last_ms = times_ms[-1]

    def raise_to(self, time_ms: int) -> None:
        self.now_ms = max(self.now_ms, time_ms)
        self.unconfirmed = [witness for witness in self.unconfirmed if witness[0] > self.now_ms]

    def _witness(self, time_ms: int, key: bytes, jump_ms: int) -> None:
        if any(key == other for _, other in self.unconfirmed):
            return
        self.unconfirmed.append((time_ms, key))
        if len(self.unconfirmed) == _WITNESSES:
            agreed_ms = min(self.unconfirmed)[0]
            self.raise_to(max(seen for seen, _ in self.unconfirmed if seen <= agreed_ms + jump_ms))
