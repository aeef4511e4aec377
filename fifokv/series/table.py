"""A time series table, as callers see it.

    "m"  ->  sequence u64 | bookmark

That record is the commit of the runs: those with a later sequence do not count, and the journal's writes
with an earlier one are in the runs. So a write is whole or absent, whenever its process dies.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from weakref import WeakValueDictionary

import msgspec
import numpy as np
from msgspec.structs import replace

from fifokv.errors import Error, unknown_version
from fifokv.series.batch import Batch, Point, now_ms, too_many_series
from fifokv.series.index import Key, SeriesIndex, clustered
from fifokv.series.journal import Journal, journal_name
from fifokv.series.points import Array, Points, merged
from fifokv.series.runs import Runs, Wanted, delete_runs_after, write_runs
from fifokv.series.schema import KIND, VERSION, Refused, Schema
from fifokv.store import Store

MAX_SERIES = 1_000_000
END_MS = 2**60

_MARK = b"m"
_SLICES_PER_TTL = 16
_SLICES_PER_LEASE = 2
_WEEK_MS = 7 * 86_400_000

# Two objects for one table would each hand out the same ids.
_open_tables: WeakValueDictionary[tuple[int, str], SeriesTable] = WeakValueDictionary()
_opening = threading.Lock()


def open_table(
    store: Store, name: str, ttl: timedelta | None = None, *, max_series: int | None = None
) -> SeriesTable:
    """Open a series table or, given a TTL, create it. Settings that are given replace the stored ones."""
    if max_series is not None and not (isinstance(max_series, int) and 0 < max_series < 2**31):
        raise ValueError(f"max_series must be a positive integer below 2**31, not {max_series!r}.")
    with _opening:
        if name not in store.table_names():
            _create(store, name, ttl)
        table = store.table(name)
        if ttl is not None and not table.metadata and not table.stats().files:
            _create(store, name, ttl)  # Its creator died half way.
        if table.metadata.get("kind") != KIND:
            raise Error(f"Table {name!r} of {store.path} does not hold time series. Use another name.")
        if (version := table.metadata.get("version")) != VERSION:
            raise unknown_version(store.path / name, version, VERSION)
        store.table(name, ttl)
        opened = _open_tables.get((id(store), name))
        if opened is None:
            opened = _open_tables[id(store), name] = SeriesTable(store, name)
    if max_series is not None:
        opened.set_max_series(max_series)
    return opened


def _create(store: Store, name: str, ttl: timedelta | None) -> None:
    journal = journal_name(name)
    if ttl is not None and journal in store.table_names():
        if store.table(journal).metadata != {"part_of": name}:
            raise Error(f"Series table {name!r} needs the name {journal!r} too, which is taken. Use another.")
        store.drop_table(journal)  # That of a table which was dropped.
    table = store.table(name, ttl)
    slice_ms = min(max(table.ttl // timedelta(milliseconds=_SLICES_PER_TTL), 1), _WEEK_MS)
    table.set_metadata(msgspec.to_builtins(Schema(slice_ms=slice_ms, max_series=MAX_SERIES)))
    _open_tables.pop((id(store), name), None)


class SeriesTable:
    """Any thread may call any method."""

    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self._store, self._table = store, store.table(name)
        self._lock = threading.RLock()
        self._is_tidy = False  # whether it is known to hold no run that its mark leaves out
        self.schema = msgspec.convert(self._table.metadata, Schema)
        self.index = SeriesIndex(self._table)
        mark = self._table.get(_MARK) or bytes(8)
        self._runs = Runs(self._table, self.schema.slice_ms, int.from_bytes(mark[:8]))
        self._journal = Journal(store, name, self._runs.last_sequence, mark[8:])

    @property
    def ttl_ms(self) -> int:
        return self._table.ttl // timedelta(milliseconds=1)

    @property
    def bookmark(self) -> bytes:
        """The last one that was written with some points."""
        return self._journal.bookmark

    def set_max_series(self, limit: int) -> None:
        with self._lock:
            self._save(replace(self.schema, max_series=limit))

    def write(self, points: Iterable[Point], *, bookmark: bytes | None = None) -> int:
        """Write all of the points or none. Returns how many had not yet expired.

        `bookmark` is stored in the same step, so that a writer can tell where to go on after a crash.
        """
        batch = self.batch()
        for number, point in enumerate(points):
            try:
                batch.add_point(point)
            except Refused as error:
                raise Refused(f"Nothing was written, because of point {number}: {error}") from None
        self.write_batch(batch, bookmark)
        return len(batch)

    def batch(self) -> Batch:
        with self._lock:
            if self.index.has_expired(now_ms() - self.ttl_ms):
                self.index = SeriesIndex(self._table)
            _ = self.index.ids  # Built under the lock, as another thread may be adding series.
            return Batch(self.schema, self.index, self.ttl_ms)

    def write_batch(self, batch: Batch, bookmark: bytes | None = None, *, settle: bool = False) -> None:
        """With `settle` it skips the journal, as suits the last write for a long time."""
        if not len(batch):
            return
        with self._lock:
            series, sequence = self._register(batch), self._next_sequence()
            points = batch.points(np.array(list(series.values())))
            lease_ms = self.schema.slice_ms * _SLICES_PER_LEASE
            self.index.cover(series, (int(points.times_ms.max()) // lease_ms + 1) * lease_ms, sequence)
            bookmark = self.bookmark if bookmark is None else bookmark
            if not settle and self._journal.has_room(
                batch.value_count, sequence - self.schema.slice_ms * 10**6
            ):
                self._journal.add(merged([points]), sequence, bookmark)
            else:
                self._settle(merged([self._journal.points(), points]), sequence, bookmark)

    def flush(self) -> None:
        """Once this returns, a power cut loses nothing."""
        self._journal.flush()

    def read(
        self, series: Array, fields: Sequence[str], start_ms: int = -END_MS, stop_ms: int = END_MS
    ) -> Iterator[Points]:
        """The live points of these series with start_ms <= time < stop_ms, in parts."""
        wanted = Wanted(series, max(start_ms, now_ms() - self.ttl_ms), min(stop_ms, END_MS), fields)
        if len(series) and wanted.start_ms < wanted.stop_ms:
            with self._lock:
                runs, newer = self._runs, self._journal.points()
            yield from runs.read(wanted, newer)

    def newest_ms(self) -> int | None:
        with self._lock:
            [stamp], recent_ms = self._table.stamps([_MARK]), self._journal.points().times_ms
        times_ms = [*(stamp or ())[:1], *([int(recent_ms.max())] if len(recent_ms) else [])]
        return max((time_ms for time_ms in times_ms if time_ms >= now_ms() - self.ttl_ms), default=None)

    def _register(self, batch: Batch) -> dict[Key, int]:
        """Checks the batch again, as another thread may have written since. Returns the ids of its series."""
        schema, known = self.schema.extended(batch.schema.tags, batch.schema.fields), self.index.ids
        new = clustered([key for key in batch.keys if key not in known])
        if new and len(known) + len(new) > schema.max_series:
            raise too_many_series(new[-1], schema.max_series, self.index, new)
        self._save(replace(schema, next_series=schema.next_series + len(new)))
        ids = {key: number for number, key in enumerate(new, schema.next_series)}
        return {key: ids[key] if key in ids else known[key] for key in batch.keys}

    def _settle(self, points: Points, sequence: int, bookmark: bytes) -> None:
        table, before = self._table, self._runs.last_sequence
        if not self._is_tidy:
            delete_runs_after(table, before)
        self._is_tidy = False
        write_runs(table, points, self.schema.slice_ms, sequence)
        table.flush()
        newest_ms = max(int(points.times_ms.max()), self.newest_ms() or -END_MS)  # It must outlive every run.
        table.put(_MARK, sequence.to_bytes(8) + bookmark, time_ms=newest_ms)
        self._runs, self._is_tidy = Runs(table, self.schema.slice_ms, sequence), True
        self._journal.clear(sequence, bookmark)
        table.flush()
        # One step behind, for a reader in another process that has seen only the mark before.
        self._journal.drop_before(before)

    def _next_sequence(self) -> int:
        """From the clock, so that it goes on rising after everything has expired."""
        return max(self._journal.sequence + 1, time.time_ns())

    def _save(self, schema: Schema) -> None:
        if schema != self.schema:
            self._table.set_metadata(msgspec.to_builtins(schema))
            self.schema = schema
