"""Whether the two logs put a key in the same partition. If not, a join would write only negatives."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.kafka.partitioners import PARTITIONERS
from pipeline.model import SIDES, Action, Formats, Record, Side, Unusable

_RECENT_KEYS = 256
_ENOUGH_KEYS = 20  # to rule out chance, even with two partitions
_LEAST_ASTRAY = 5
_FIRST_PARTITIONS = 4
# Every record of a slow log is looked at, and a small share of a fast one.
_FIRST_RECORDS, _RECORDS_PER_S, _STRIDE = 500, 50, 256

_REMEDY = "Write the features with the join's key as the message key, and with a client's own partitioner."


class _Keys:
    """The last distinct keys seen in one log."""

    def __init__(self) -> None:
        self._keys: dict[bytes, tuple[int, list[str]]] = {}  # the partition, and the partitioners it defies
        self.astray: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._keys)

    def partition_of(self, key: bytes) -> int | None:
        return self._keys[key][0] if key in self._keys else None

    def add(self, key: bytes, partition: int, partitions: int) -> None:
        defied = [name for name, hash_key in PARTITIONERS.items() if hash_key(key) % partitions != partition]
        self._keys[key] = (partition, defied)
        self.astray.update(defied)
        if len(self._keys) > _RECENT_KEYS:
            self.astray.subtract(self._keys.pop(next(iter(self._keys)))[1])

    def followed(self) -> list[str]:
        """A stray record, such as one sent by hand, does not count against a partitioner."""
        return [name for name in PARTITIONERS if self.astray[name] <= len(self) // 50]


class Placement:
    def __init__(self, job: Job, formats: Formats, partitions: int, has_begun: bool = False) -> None:
        self._job, self._formats, self._partitions, self._has_begun = job, formats, partitions, has_begun
        self._keys = {side: _Keys() for side in SIDES}
        self._apart: deque[bool] = deque(maxlen=_RECENT_KEYS)  # of the keys seen in both logs
        self._credit = dict.fromkeys(SIDES, float(_FIRST_RECORDS))
        self._credited_s = dict.fromkeys(SIDES, time.monotonic())

    def sample(self, side: Side, partition: int, records: Sequence[Record]) -> None:
        """As `see`, at a cost that does not show."""
        now_s = time.monotonic()
        earned = len(records) / _STRIDE + (now_s - self._credited_s[side]) * _RECORDS_PER_S
        credit = min(self._credit[side] + earned, _FIRST_RECORDS)
        chosen = records[: int(credit)]
        self._credit[side], self._credited_s[side] = credit - len(chosen), now_s
        self.see(side, partition, chosen)

    def see(self, side: Side, partition: int, records: Sequence[Record]) -> None:
        """Raises Failure once it is clear that matching records do not meet."""
        if self._partitions == 1 or not records:
            return
        keys, others = (self._keys[s] for s in (SIDES if side == "features" else SIDES[::-1]))
        for record in records:
            if (key := self._key_of(side, record)) and keys.partition_of(key) is None:
                keys.add(key, partition, self._partitions)
                if (other := others.partition_of(key)) is not None:
                    self._apart.append(other != partition)
        self._judge()

    def see_first(
        self,
        side: Side,
        stretches: Sequence[tuple[int, int, int]],
        read: Callable[[int, int, int], Iterable[Record]],
    ) -> None:
        """Reads the start of some (partition, start, end). Feature records are large, so it takes few."""
        stretches = stretches[: _FIRST_PARTITIONS if self._partitions > 1 else 0]
        for partition, start, end in stretches:
            share = (2 * _ENOUGH_KEYS if side == "features" else _RECENT_KEYS) // len(stretches)
            self.see(side, partition, list(read(partition, start, min(end, start + share))))

    def features_follow(self) -> list[str]:
        """The partitioners that fit the features seen. Raises Failure if none does."""
        if followed := self._keys["features"].followed():
            return followed
        raise Failure(
            f"{self._job.path.name}: the features are not placed by their key with any known partitioner, "
            f"so actions cannot be routed to them.\n{_REMEDY}"
        )

    def _judge(self) -> None:
        for good, bad in (SIDES, SIDES[::-1]):
            placed, other = self._keys[good], self._keys[bad]
            followed = placed.followed() if len(placed) >= _ENOUGH_KEYS else []
            astray = min((other.astray[name] for name in followed), default=0)
            if astray >= max(_LEAST_ASTRAY, len(other) // 10):
                raise self._failure(
                    f"the {good} are placed by their key with {followed[0]}, "
                    f"but {astray} of {len(other)} {bad} are not"
                )
        if (apart := self._apart.count(True)) >= max(_LEAST_ASTRAY, len(self._apart) // 10):
            raise self._failure(f"{apart} of {len(self._apart)} actions are not in their request's partition")

    def _key_of(self, side: Side, record: Record) -> bytes | None:
        with suppress(Unusable):
            if side == "features":
                return self._formats.identify(record)[0]
            if isinstance(action := self._formats.action(record), Action):
                return action.key
        return None

    def _failure(self, evidence: str) -> Failure:
        can_route = self._keys["features"].followed() and not self._job.actions.source_topic
        fix = "Set route = true under [actions]." if can_route else _REMEDY
        if self._has_begun:
            fix += " Then start a new job: another name, store and output, with `start` under [join]."
        return Failure(f"{self._job.path.name}: {evidence}, so matching records would not meet.\n{fix}")
