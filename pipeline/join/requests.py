"""One partition's requests: the records in a fifokv table, and the open windows in a queue.

A record is stored under its key, with its offset as the tag. While one holds that place, a new request
with the same key is stored under `key | 0xff | offset u64` and listed in a row of its own.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import fifokv
from pipeline.job import Job
from pipeline.join.position import Position
from pipeline.join.rows import Kind, Queue, RowStore, Stamp, unpack_stamps
from pipeline.metrics.tallies import LOOKUP_DURATION

_AHEAD_BYTES = 8 * 2**20
_FIRST_AHEAD = 8  # records, while none has been seen


class RecordMissing(Exception):
    """The table and the rows disagree, so the partition must be refilled from the logs."""


def second_place(key: bytes, offset: int) -> bytes:
    return key + b"\xff" + offset.to_bytes(8, "big")


class Requests:
    def __init__(self, job: Job, table: fifokv.Table, rows: RowStore, partition: int, bucket_ms: int) -> None:
        self._job, self._table, self._rows = job, table, rows
        self._reach_ms = job.store.ttl_ms + job.join.early_ms
        self._reused = Kind(rows, partition, b"R", bucket_ms)
        self._any_reused = not self._reused.is_empty()
        self.windows = Queue(rows, partition, b"W", bucket_ms)
        self._expected: dict[int, bytes] = {}  # keys by offset
        self._ahead: dict[int, bytes | None] = {}  # records by offset
        self._largest_bytes = 0

    def holders(self, keys: Sequence[bytes]) -> dict[bytes, Stamp]:
        """The records stored under these keys, whether or not they count."""
        stamps = self._table.stamps(keys)
        return {key: stamp for key, stamp in zip(keys, stamps, strict=True) if stamp} if any(stamps) else {}

    def find(
        self, position: Position, keys: Sequence[bytes], times_ms: Sequence[int], holders: dict[bytes, Stamp]
    ) -> dict[bytes, list[Stamp]]:
        """The requests with these keys and near these times, earliest first."""
        found = {key: [stamp] for key, stamp in holders.items()}
        if self._any_reused:
            for key, listed in self._reused.lookup_near(
                keys, times_ms, self._reach_ms, self._reach_ms
            ).items():
                found[key] = sorted({*found.get(key, ()), *unpack_stamps(listed)})
        counts, horizon_ms = position.features.counts, position.horizon_ms
        live = (
            (key, [s for s in stamps if s[0] >= horizon_ms and counts(s[1])]) for key, stamps in found.items()
        )
        return {key: stamps for key, stamps in live if stamps}

    def add(
        self, position: Position, requests: Sequence[tuple[bytes, Stamp, bytes]], holders: dict[bytes, Stamp]
    ) -> None:
        """Stores (key, stamp, record). Storing one again changes nothing."""
        items, times_ms, offsets, reused = [], [], [], []
        placed: set[bytes] = set()
        for key, stamp, value in requests:
            holder = holders.get(key)
            # A holder that is ahead of the position can be replaced, as it will be read again.
            if key in placed or (holder and holder != stamp and holder[1] < position.features.offset):
                reused.append((key, stamp))
                items.append((second_place(key, stamp[1]), value))
            else:
                placed.add(key)
                if holder == stamp:
                    continue
                items.append((key, value))
            times_ms.append(stamp[0])
            offsets.append(stamp[1])
        if items:
            self._table.put_many(items, times_ms=times_ms, tags=offsets)
            self._largest_bytes = max(self._largest_bytes, *[len(value) for _, value in items])
        if reused:
            self._any_reused = True
            self._rows.write(self._reused.note(reused))
        if self._job.join.emit == "on_close":
            closed = position.closed
            self._rows.write(self.windows.rows([(at, key) for key, at, _ in requests if at >= closed]))

    @contextmanager
    def expecting(self, keys: dict[int, bytes]) -> Iterator[None]:
        """These keys, by offset, will be read in this order. The disk then serves many at once."""
        self._expected = keys
        try:
            yield
        finally:
            self._expected, self._ahead = {}, {}

    def read(self, key: bytes, offset: int) -> bytes:
        if offset not in self._ahead:
            keys = {offset: key}
            if self._expected.pop(offset, None):
                count = _AHEAD_BYTES // self._largest_bytes if self._largest_bytes else _FIRST_AHEAD
                keys |= {at: self._expected.pop(at) for at in list(islice(self._expected, count))}
            self._ahead |= self._read_many(keys)
        if (value := self._ahead.pop(offset)) is None:
            raise RecordMissing(f"the store lacks the feature record at offset {offset}")
        return value

    def drop_before(self, horizon_ms: int) -> None:
        self._table.set_clock(horizon_ms + self._job.store.ttl_ms)
        self.windows.drop_before(horizon_ms)
        if self._any_reused:
            self._reused.drop_before(horizon_ms)
            self._any_reused = not self._reused.is_empty()

    def flush(self) -> None:
        self._table.flush()

    def _read_many(self, keys: dict[int, bytes]) -> dict[int, bytes | None]:
        places = list(keys.values())
        if self._any_reused:
            seconds = [second_place(key, offset) for offset, key in keys.items()]
            stamps = self._table.stamps(seconds)
            places = [b if stamp else a for a, b, stamp in zip(places, seconds, stamps, strict=True)]
        started_s = time.perf_counter()
        values = self._table.get_many(places)
        LOOKUP_DURATION.observe((time.perf_counter() - started_s) / len(places), len(places))
        self._largest_bytes = max(self._largest_bytes, *(len(value or b"") for value in values))
        return dict(zip(keys, values, strict=True))
