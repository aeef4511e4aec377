"""A table, as callers see it."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from fifokv import batch
from fifokv.batch import Value
from fifokv.engine import Engine
from fifokv.errors import Error
from fifokv.kinds import TOMBSTONE, Compression
from fifokv.log import Log
from fifokv.reader import Reader
from fifokv.record import ENTRY
from fifokv.scan import Scan
from fifokv.time_scan import entries_between

Stamp = tuple[int, int]
"""A record's time in milliseconds, and its tag."""


class Stats(NamedTuple):
    disk_bytes: int
    """The size of the SST files, counting records that are still in write buffers."""
    files: int
    expired_files: int
    """How many were deleted at their TTL since the store was opened."""


class Table:
    """Keys and values that share a TTL. Any thread may call any method."""

    def __init__(
        self,
        name: str,
        log: Log,
        reader: Reader,
        engine: Callable[[], Engine],
        save_metadata: Callable[[dict[str, Any]], None],
        on_expired: Callable[[], None] | None,
    ) -> None:
        self.name = name
        self._log = log
        self._reader = reader
        self._engine = engine
        self._save_metadata = save_metadata
        self._on_expired = on_expired

    @property
    def ttl(self) -> timedelta:
        return timedelta(milliseconds=self._log.settings.ttl_ms)

    @property
    def own_clock(self) -> bool:
        return self._log.settings.own_clock

    @property
    def compression(self) -> Compression | None:
        return self._log.settings.compression

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of what `set_metadata` stored."""
        return dict(json.loads(json.dumps(self._log.settings.metadata)))

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        """Durably replace the table's metadata: a small dict that JSON can hold."""
        self._live()
        self._save_metadata(metadata)

    def put(self, key: bytes, value: Value, *, time_ms: int | None = None, tag: int | None = None) -> None:
        """Once this returns, a killed process loses nothing."""
        self.put_many([(key, value)], times_ms=batch.one(time_ms, "time_ms"), tags=batch.one(tag, "tag"))

    def put_many(
        self,
        items: Iterable[tuple[bytes, Value]],
        *,
        times_ms: Sequence[int] | None = None,
        tags: Sequence[int] | None = None,
    ) -> None:
        """Put all the items or, on bad input or lack of room, none. Times default to the table's clock."""
        log = self._live()
        now_ms = log.clock_ms()
        if now_ms is None and times_ms is None:
            raise Error(f"The clock of table {self.name!r} is not set. Call set_clock, or give times.")
        self._engine().write(log, batch.puts(items, times_ms, tags, now_ms or 0, log.settings.compression))

    def delete(self, key: bytes) -> None:
        self.delete_many([key])

    def delete_many(self, keys: Iterable[bytes]) -> None:
        self._engine().write(self._live(), batch.deletes(keys))

    def get(self, key: bytes) -> bytes | None:
        """The key's value, or None if it is absent or has expired."""
        self._reader.note_get()
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[bytes]) -> list[bytes | None]:
        log, keys = self._live(), batch.checked_keys(keys)
        return self._reader.values(log, keys, log.find(keys))

    def get_first(self, keys: Iterable[bytes], max_bytes: int) -> list[bytes | None]:
        """Like `get_many`, but stops after the key that takes the stored values to `max_bytes`."""
        log, keys = self._live(), batch.checked_keys(keys)
        if len(keys) == 1:
            self._reader.note_get()
        entries = log.find(keys)
        for count, entry in enumerate(entries[:-1], start=1):
            if entry and (max_bytes := max_bytes - ENTRY.unpack(entry)[2]) <= 0:
                keys, entries = keys[:count], entries[:count]
                break
        return self._reader.values(log, keys, entries)

    def stamps(self, keys: Iterable[bytes]) -> list[Stamp | None]:
        """The time and tag of each live key, without reading a value."""
        keys = batch.checked_keys(keys)
        return self._stamps(keys, self._live().find(keys))

    def scan(self, prefix: bytes = b"", *, start: bytes = b"", stop: bytes | None = None) -> Scan[bytes]:
        """The (key, value) pairs with this prefix and with start <= key < stop, in key order."""
        return Scan(self._live(), partial(self._reader.values, self._log), prefix, start, stop)

    def scan_stamps(
        self, prefix: bytes = b"", *, start: bytes = b"", stop: bytes | None = None
    ) -> Scan[Stamp]:
        """Like `scan`, but gives (key, (time_ms, tag)) and reads no value."""
        return Scan(self._live(), self._stamps, prefix, start, stop)

    def stamps_between(self, start_ms: int | None, stop_ms: int | None) -> Iterator[tuple[bytes, Stamp]]:
        """Like `scan_stamps`, for start_ms <= time_ms < stop_ms and in no order. It skips older files."""
        span = (batch.EARLIEST_MS if start_ms is None else start_ms, 2**63 if stop_ms is None else stop_ms)
        for found in entries_between(self._live(), self._reader, *span):
            stamps = self._stamps(list(found), list(found.values()))
            yield from [(key, stamp) for key, stamp in zip(found, stamps, strict=True) if stamp]
        self._live()

    def flush(self) -> None:
        """Once this returns, a power cut loses nothing."""
        self._engine().flush([self._live()])

    def set_clock(self, now_ms: int) -> None:
        """Expire the records with time_ms + ttl < now_ms. Their files go in the background."""
        log = self._live()
        if not log.settings.own_clock:
            raise Error(f"Table {self.name!r} follows the wall clock. Open it with own_clock=True.")
        now_ms = operator.index(now_ms)
        if abs(now_ms) >= 2**63:
            raise ValueError("now_ms must fit in 64 bits.")
        log.own_clock_ms = now_ms
        if self._on_expired and log.has_expired_file():
            self._on_expired()

    def expire(self) -> None:
        """Remove the files that have expired now, instead of within a second."""
        self._engine().expire([self._live()])

    def stats(self) -> Stats:
        return Stats(*self._live().usage(), self._log.expired_files)

    def _live(self) -> Log:
        self._log.check()
        return self._log

    def _stamps(self, keys: list[bytes], entries: list[bytes | None]) -> list[Stamp | None]:
        stamps: list[Stamp | None] = [None] * len(keys)
        if any(entries):
            log = self._log
            horizon_ms = log.horizon_ms()
            for at, entry in enumerate(entries):
                if entry:
                    number, _, _, _, kind, time_ms, tag = ENTRY.unpack(entry)
                    if time_ms >= horizon_ms and kind != TOMBSTONE and log.holds(number):
                        stamps[at] = (time_ms, tag)
        self._log.check()  # If it was closed meanwhile, keys that it holds may look absent.
        return stamps
