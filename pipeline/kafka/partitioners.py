"""Stops a new job whose two logs put a key in different partitions, as it would write only negatives."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.model import SIDES, Action, Formats, Record, Side, Unusable

_MASK = 2**32 - 1
_ENOUGH_KEYS = 20  # to rule out chance, even with two partitions
_MOST_RECORDS = 2000


def _murmur2(key: bytes) -> int:
    multiplier, whole = 0x5BD1E995, len(key) - len(key) % 4
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start : start + 4], "little") * multiplier & _MASK
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & _MASK
    if whole < len(key):
        state = (state ^ int.from_bytes(key[whole:], "little")) * multiplier & _MASK
    state = (state ^ state >> 13) * multiplier & _MASK
    return (state ^ state >> 15) & _MASK >> 1


_HASHES: Mapping[str, Callable[[bytes], int]] = {
    "Java's partitioner (murmur2_random in librdkafka)": _murmur2,
    "librdkafka's default partitioner (CRC32)": zlib.crc32,
}


class Placement:
    """Judges by the first records. Where neither log follows a known partitioner, it cannot tell."""

    def __init__(self, job: Job, formats: Formats, partitions: int) -> None:
        self._job, self._formats, self._partitions = job, formats, partitions
        self._keys: dict[Side, set[tuple[bytes, int]]] = {side: set() for side in SIDES}
        self._astray: Counter[tuple[str, Side]] = Counter()
        self._left = {(side, n): -(-_MOST_RECORDS // partitions) for side in SIDES for n in range(partitions)}

    def see(self, side: Side, partition: int, records: Iterable[Record]) -> None:
        """Raises Failure once one log is seen to follow a partitioner that the other does not."""
        if self._partitions == 1 or not self._left[side, partition]:
            return
        for record in islice(records, self._left[side, partition]):
            self._left[side, partition] -= 1
            if (key := self._key_of(side, record)) and (key, partition) not in self._keys[side]:
                self._keys[side].add((key, partition))
                for name, hash_key in _HASHES.items():
                    self._astray[name, side] += hash_key(key) % self._partitions != partition
        for name in _HASHES:
            for good, bad in (SIDES, SIDES[::-1]):
                follows = len(self._keys[good]) >= _ENOUGH_KEYS and not self._astray[name, good]
                if follows and self._astray[name, bad] >= max(5, len(self._keys[bad]) // 5):
                    raise self._failure(name, good, bad, self._astray[name, bad])

    def _key_of(self, side: Side, record: Record) -> bytes | None:
        with suppress(Unusable):
            if side == "features":
                return self._formats.identify(record)[0]
            if isinstance(action := self._formats.action(record), Action):
                return action.key
        return None

    def _failure(self, partitioner: str, good: Side, bad: Side, astray: int) -> Failure:
        return Failure(
            f"{self._job.path.name}: the {good} are placed by their key with {partitioner}, "
            f"but {astray} of the "
            f"first {len(self._keys[bad])} {bad} are not, so matching records would not meet.\n"
            f"Write the {bad} with the join's key as the message key, and with that partitioner."
        )
