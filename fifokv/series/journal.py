"""Small writes, kept in the table NAME.journal until there are enough of them to make runs worth reading.

    sequence u64  ->  MessagePack [bookmark, keys, {field: column}]

Its clock is the sequence, so its files go whole once their points are in runs.
"""

from datetime import timedelta

import msgspec

from fifokv.errors import Error
from fifokv.series.codec import decode_field, decode_keys, encode_field, encode_keys
from fifokv.series.points import Points, merged
from fifokv.store import Store

_MOST_WRITES = 1024
_MOST_VALUES = 2**20
_decode = msgspec.msgpack.Decoder(tuple[bytes, bytes, dict[str, bytes]]).decode


def journal_name(table: str) -> str:
    return f"{table}.journal"


class Journal:
    """The writes after a given sequence, which are also all in memory. The caller does the locking."""

    def __init__(self, store: Store, table: str, settled: int, bookmark: bytes) -> None:
        self._store, self._owner, self._name = store, table, journal_name(table)
        self._table = store.table(self._name) if self._name in store.table_names() else None
        self._parts: list[Points] = []
        self._writes = self._values = self._first_sequence = 0
        self.sequence, self.bookmark = settled, bookmark
        if self._table is None:
            return
        keys = [key for key, _ in self._table.scan_stamps(start=(settled + 1).to_bytes(8))]
        for key, data in zip(keys, self._table.get_many(keys), strict=True):
            if data is None:
                raise Error(
                    f"The writer of table {table!r} has gone on since the store was opened. Open it again."
                )
            bookmark, key_data, columns = _decode(data)
            series, counts, times_ms = decode_keys(key_data)
            fields = {name: decode_field(column) for name, column in columns.items()}
            self._keep(Points(series.repeat(counts), times_ms, fields), int.from_bytes(key), bookmark)

    def points(self) -> Points:
        if len(self._parts) != 1:
            self._parts = [merged(self._parts)]
        return self._parts[0]

    def has_room(self, value_count: int, oldest_sequence: int) -> bool:
        """None once it has an older write, as points cannot leave the disk from here."""
        if self._writes and self._first_sequence < oldest_sequence:
            return False
        return self._writes < _MOST_WRITES and self._values + value_count <= _MOST_VALUES

    def add(self, points: Points, sequence: int, bookmark: bytes) -> None:
        if self._table is None:
            self._table = self._store.table(self._name, timedelta(0), own_clock=True)
            self._table.set_metadata({"part_of": self._owner})
        columns = {name: encode_field(field, len(points)) for name, field in points.fields.items()}
        data = msgspec.msgpack.encode((bookmark, encode_keys(points), columns))
        self._table.put(sequence.to_bytes(8), data, time_ms=sequence)
        self._keep(points, sequence, bookmark)

    def clear(self, sequence: int, bookmark: bytes) -> None:
        self._parts, self._writes, self._values = [], 0, 0
        self.sequence, self.bookmark = sequence, bookmark

    def drop_before(self, sequence: int) -> None:
        if self._table:
            self._table.set_clock(sequence)
            self._table.expire()

    def flush(self) -> None:
        if self._table:
            self._table.flush()

    def _keep(self, points: Points, sequence: int, bookmark: bytes) -> None:
        self._parts.append(points)
        if not self._writes:
            self._first_sequence = sequence
        self._writes += 1
        self._values += sum(len(field.rows) for field in points.fields.values())
        self.sequence, self.bookmark = sequence, bookmark
