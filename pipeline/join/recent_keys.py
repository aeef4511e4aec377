"""A bounded filter over the keys of recent actions. Most requests have none, and it spares their lookups."""

from collections.abc import Sequence

from pyroaring import BitMap

from pipeline.join.clock import NEVER

_HASH_MASK = 2**27 - 1
_GENERATION_KEYS = 200_000  # at about two bytes each


class RecentKeys:
    def __init__(self, unknown_through_ms: int) -> None:
        self._unknown_through_ms = unknown_through_ms  # Actions up to this time may be missing here.
        self._new, self._old = BitMap(), BitMap()
        self._new_keys = 0  # A bitmap takes long to count them.
        self._new_through_ms = self._old_through_ms = NEVER

    def add(self, keys: Sequence[bytes], newest_ms: int) -> None:
        if self._new_keys > _GENERATION_KEYS:
            self._unknown_through_ms = max(self._unknown_through_ms, self._old_through_ms)
            self._old, self._old_through_ms, self._new = self._new, self._new_through_ms, BitMap()
            self._new_keys = 0
        hashes = [hashed for key in keys if (hashed := hash(key) & _HASH_MASK) not in self._new]
        self._new.update(hashes)
        self._new_keys += len(hashes)
        self._new_through_ms = max(self._new_through_ms, newest_ms)

    def candidates(self, keys: Sequence[bytes], from_ms: int) -> Sequence[int]:
        """The places of the keys that may have an action from this time on."""
        if from_ms <= self._unknown_through_ms:
            return range(len(keys))
        new, old = self._new, self._old
        return [
            at for at, key in enumerate(keys) if (hashed := hash(key) & _HASH_MASK) in new or hashed in old
        ]
