"""A partition's index of the fields under `[store] index`, in a table beside that of its requests.

    field number u8 | the value, as in fifokv.typed.keys | offset u64 | the request's key  ->  nothing

An entry has its request's time, so it expires with it. It is written before its request, flushed before each
checkpoint, and written again by a replay. It counts only while the store has that request.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import fifokv
from fifokv.sql.source import Range, SqlType, successor
from fifokv.typed import keys
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.position import Position
from pipeline.join.requests import Requests, second_place
from pipeline.join.rows import RowStore, Stamp
from pipeline.query.fields import FieldReader, Layout
from pipeline.records.decoders import decoders_for

log = logging.getLogger(__name__)

VERSION = 1
MAX_CHARACTERS = 256
"""A longer text is indexed by its start."""
_STEP_RECORDS = 64

Stored = tuple[bytes, Stamp, bytes]  # a request's key, stamp and record


def index_name(partition: int) -> str:
    return f"{partition}.index"


def key_at(place: bytes, offset: int) -> bytes:
    """The key of the request that is stored there."""
    key = place[:-9]
    return key if key and place[-9] == 0xFF and place == second_place(key, offset) else place


def is_whole(table: fifokv.Table, layout: Layout) -> bool:
    return _is_for(table, layout) and table.metadata["resume_at"] is None


def _is_for(table: fifokv.Table, layout: Layout) -> bool:
    metadata = table.metadata
    return (metadata.get("version"), metadata.get("settings")) == (VERSION, layout.index_settings)


def entries(
    table: fifokv.Table, field: int, sql_type: SqlType, span: Range
) -> Iterator[tuple[Any, bytes, int]]:
    """The value, key and offset of the entries in a range, and of those that were cut and may be in it."""
    start, stop, _ = span
    if sql_type == "TEXT":
        start = start and start[:MAX_CHARACTERS]
        stop = successor(stop[:MAX_CHARACTERS]) if stop and len(stop) > MAX_CHARACTERS else stop
    first, last = keys.bounds(bytes([field]), Range(start, stop))
    for entry, (_, offset) in table.scan_stamps(start=first, stop=last):
        [value], end = keys.unpack(entry, 1, [sql_type])
        yield value, entry[end + 8 :], offset


class FieldIndex:
    def __init__(self, job: Job, store: fifokv.Store, requests: fifokv.Table) -> None:
        """Starts afresh if the index that is there has other fields."""
        self._job, self._layout, self._requests = job, Layout.of(job), requests
        name = index_name(int(requests.name))
        if name in store.table_names() and not _is_for(store.table(name), self._layout):
            store.drop_table(name)
        self.table = store.table(name, requests.ttl, own_clock=True)
        if not self.table.metadata:
            self._note(b"" if requests.stats().files else None)
        self._reader = self._new_reader()

    @property
    def is_whole(self) -> bool:
        return is_whole(self.table, self._layout)

    def add(self, requests: Sequence[Stored], reader: FieldReader | None = None) -> None:
        read, pack = (reader or self._reader).read, keys.pack
        items, times_ms, offsets = [], [], []
        for key, (time_ms, offset), record in requests:
            for field, value in enumerate(read(record).values()):
                if value is not None:
                    packed = pack(value[:MAX_CHARACTERS] if type(value) is str else value)
                    items.append((b"%c%b%b%b" % (field, packed, offset.to_bytes(8), key), b""))
                    times_ms.append(time_ms)
                    offsets.append(offset)
        if items:
            self.table.put_many(items, times_ms=times_ms, tags=offsets)

    def catch_up(self, stop: threading.Event) -> None:
        """Indexes what was stored before the index was asked for. It runs beside the join."""
        name = self._requests.name
        log.info("Indexing the requests that partition %s already has.", name)
        try:
            resume_at = self._index_from(bytes.fromhex(self.table.metadata["resume_at"]), stop)
            self.table.flush()
            self._note(resume_at)
        except (fifokv.Error, Failure) as error:
            log.warning("Queries scan partition %s until a restart finishes its index: %s", name, error)
        else:
            if resume_at is None:
                log.info("The index of partition %s is whole.", name)

    def _index_from(self, start: bytes, stop: threading.Event) -> bytes | None:
        """Returns where to go on, if it was stopped."""
        table, reader = self._requests, self._new_reader()
        stamps = table.scan_stamps(start=start)
        while found := dict(islice(stamps, _STEP_RECORDS)):
            if stop.is_set():
                return min(found)
            read = zip(found.items(), table.get_many(found), table.stamps(found), strict=True)
            # One whose stamp has changed meanwhile is the join's to index.
            kept = [
                (key_at(at, was[1]), was, record) for (at, was), record, now in read if record and now == was
            ]
            self.add(kept, reader)
        return None

    def _new_reader(self) -> FieldReader:
        return FieldReader(self._layout, decoders_for(self._job, self._job.features))

    def _note(self, resume_at: bytes | None) -> None:
        self.table.set_metadata(
            {
                "part_of": self._requests.name,
                "version": VERSION,
                "settings": self._layout.index_settings,
                "resume_at": None if resume_at is None else resume_at.hex(),
            }
        )


class IndexedRequests(Requests):
    """Only a job with an index has these, so that no other pays for it."""

    def __init__(
        self, index: FieldIndex, job: Job, table: fifokv.Table, rows: RowStore, partition: int, bucket_ms: int
    ) -> None:
        super().__init__(job, table, rows, partition, bucket_ms)
        self._index = index

    def add(self, position: Position, requests: Sequence[Stored], holders: dict[bytes, Stamp]) -> None:
        self._index.add(requests)
        super().add(position, requests, holders)

    def drop_before(self, horizon_ms: int) -> None:
        super().drop_before(horizon_ms)
        self._index.table.set_clock(horizon_ms + self._job.store.ttl_ms)

    def flush(self) -> None:
        super().flush()
        self._index.table.flush()
