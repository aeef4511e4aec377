"""One partition's actions, as rows. After the partition, the kind and the time bucket:

A  size u16 | key | size u16 | item | type u16 | time | offset -> the action
K  key                             -> a mark, as a lookup that misses costs far less than a scan
I  size u16 | key | size u16 | item | id -> the stamps of the actions with this id
Q  offset (after the exact time)   -> the key and record of a waiting action, for its reject
"""

from collections.abc import Container, Iterable, Iterator, Sequence

import msgspec

from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.join.recent_keys import RecentKeys
from pipeline.join.rows import Kind, Queue, Row, RowStore, Stamp, pack_stamp, unpack_stamp, unpack_stamps
from pipeline.model import Action, Record

_Stored = tuple[bytes, int, tuple[float | None, ...], tuple[bytes | None, ...]]

_encode = msgspec.msgpack.Encoder().encode
_decode_action = msgspec.msgpack.Decoder(_Stored).decode
_decode_waiting = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode


def _sized(text: bytes) -> bytes:
    return len(text).to_bytes(2, "big") + text


def _identity(action: Action) -> bytes:
    return _sized(action.key) + _sized(action.item) + action.id


class Actions:
    def __init__(
        self, job: Job, rows: RowStore, partition: int, bucket_ms: int, newest_ms: int = NEVER
    ) -> None:
        """`newest_ms` is the time of the newest action that may be stored already."""
        self._job, self._rows = job, rows
        self._recent = RecentKeys(newest_ms)
        self._actions = Kind(rows, partition, b"A", bucket_ms)
        self._keys = Kind(rows, partition, b"K", bucket_ms)
        self._ids = Kind(rows, partition, b"I", bucket_ms)
        self._waiting = Queue(rows, partition, b"Q", bucket_ms)

    def repeats(
        self, position: Position, actions: Sequence[tuple[Action, Record]], within_ms: int
    ) -> set[int]:
        """The offsets of those whose subject and id came before, at most `within_ms` away."""
        with_id = [
            (_identity(action), action.time_ms, record.offset) for action, record in actions if action.id
        ]
        stored = self._ids.lookup_near([i[0] for i in with_id], [i[1] for i in with_id], within_ms, within_ms)
        oldest_ms = position.horizon_ms - self._job.join.early_ms
        seen = {
            identity: [
                ms for ms, at in unpack_stamps(listed) if ms >= oldest_ms and position.actions.counts(at)
            ]
            for identity, listed in stored.items()
        }
        repeats = set()
        for identity, time_ms, offset in with_id:
            times_ms = seen.setdefault(identity, [])
            if times_ms and any(abs(time_ms - other_ms) <= within_ms for other_ms in times_ms):
                repeats.add(offset)
            else:
                times_ms.append(time_ms)
        return repeats

    def add(self, position: Position, actions: Sequence[tuple[Action, Record]]) -> None:
        """Stores what the join can still need of these. Storing one again changes nothing."""
        keeps_all = self._job.join.emit == "on_close"
        rows: list[Row] = []
        marks: dict[bytes, bytes] = {}
        waiting = []
        for action, record in actions:
            if record.offset in position.waiting:
                waiting.append(((action.time_ms, record.offset), _encode((action.key, record.value))))
            elif not keeps_all:
                continue
            place = self._place(self._actions.bucket(action.time_ms), action.key, action.item, action.type)
            stored = _encode((action.item, action.type, action.values, action.fields))
            rows.append((place + pack_stamp(action.time_ms, record.offset), stored))
            marks[self._keys.bucket(action.time_ms) + action.key] = b"1"
        rows += marks.items()
        self._recent.add([action.key for action, _ in actions], position.actions.newest_ms)
        rows += self._waiting.rows(waiting)
        if with_id := [(_identity(a), (a.time_ms, record.offset)) for a, record in actions if a.id]:
            rows += self._ids.note(with_id)
        self._rows.write(rows)

    def keys_with_actions(
        self, keys: Sequence[bytes], times_ms: Sequence[int], before_ms: int, after_ms: int
    ) -> Container[bytes]:
        """Those that may have an action this near their time."""
        places = self._recent.candidates(keys, min(times_ms) - before_ms)
        return self._keys.lookup_near(
            [keys[p] for p in places], [times_ms[p] for p in places], before_ms, after_ms
        )

    def of_key(
        self, position: Position, key: bytes, from_ms: int, through_ms: int
    ) -> Iterator[tuple[Action, int]]:
        """The key's actions in this time range, and some around it, with their offsets."""
        start = _sized(key)
        ranges = [(at + start, at + start + b"\xff") for at in self._actions.buckets(from_ms, through_ms)]
        return self._read(position, key, ranges)

    def of_subject(
        self, position: Position, key: bytes, item: bytes, types: Iterable[int], from_ms: int, through_ms: int
    ) -> Iterator[tuple[Action, int]]:
        """The subject's actions of these types in exactly this time range, with their offsets."""
        start, end = pack_stamp(from_ms, 0), pack_stamp(through_ms + 1, 0)
        buckets = self._actions.buckets(from_ms, through_ms)
        places = (self._place(bucket, key, item, action_type) for action_type in types for bucket in buckets)
        return self._read(position, key, ((place + start, place + end) for place in places))

    def take_waiting(
        self, position: Position, before_ms: int, limit: int
    ) -> tuple[list[tuple[Stamp, bytes, bytes]], int]:
        """The oldest waiting actions before this time, as (stamp, key, record), and the time reached."""
        if not position.waiting:
            return [], before_ms
        start = (position.horizon_ms - self._job.join.early_ms, 0)
        rows, (reached_ms, _) = self._waiting.take(start, (before_ms, 0), limit)
        return [(at, *_decode_waiting(row)) for at, row in rows if at[1] in position.waiting], reached_ms

    def drop_before(self, time_ms: int) -> None:
        for kind in (self._actions, self._keys, self._ids, self._waiting):
            kind.drop_before(time_ms)

    @staticmethod
    def _place(bucket: bytes, key: bytes, item: bytes, action_type: int) -> bytes:
        return bucket + _sized(key) + _sized(item) + action_type.to_bytes(2, "big")

    def _read(
        self, position: Position, key: bytes, ranges: Iterable[tuple[bytes, bytes]]
    ) -> Iterator[tuple[Action, int]]:
        counts = position.actions.counts
        for row_key, row in self._rows.scan_each(ranges):
            time_ms, offset = unpack_stamp(row_key)
            if counts(offset):
                item, action_type, values, fields = _decode_action(row)
                yield Action(key, time_ms, action_type, item, b"", values, fields), offset
