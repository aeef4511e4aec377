"""Where a typed table's rows and index entries are, and how rows are found.

    "r" | key values                                           ->  all the values, as a MessagePack array
    "i" | count u16 | column numbers u16 | values | key values ->  nothing

A row's entries go just before it into the same file, so they last as long as it does, through a crash too.
Both are tagged with a hash of the row. Entries are never deleted: one whose tag is not its row's is from
another version of the row, and counts only if the row still has its values.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile, zip_longest
from typing import NamedTuple

import msgspec

import fifokv
from fifokv.sql.reading import Found, Search, stamps_of
from fifokv.sql.source import Narrowing, Range, Value, shape_of
from fifokv.table import Stamp
from fifokv.typed import keys
from fifokv.typed.schema import TIME, Names, Schema

ROWS = b"r"
_STEP_ROWS = 64

Row = dict[str, Value]


class Route(NamedTuple):
    """The key or an index, and how many of its leading columns a query narrows."""

    columns: Names
    equal: int
    has_range: bool

    @property
    def narrowed(self) -> Names:
        return self.columns[: self.equal + self.has_range]


class Rows:
    def __init__(self, table: fifokv.Table, schema: Schema) -> None:
        self.table, self.schema = table, schema
        numbers = {name: number for number, name in enumerate(schema.columns)}
        self.prefixes = {
            index: struct.pack(f">c{len(index) + 1}H", b"i", len(index), *map(numbers.__getitem__, index))
            for index in schema.indexes
        }

    def place(self, row: Mapping[str, Value]) -> bytes:
        return ROWS + keys.pack_all([row[name] for name in self.schema.key])

    def entry_prefix(self, index: Names, row: Mapping[str, Value]) -> bytes:
        return self.prefixes[index] + keys.pack_all([row[name] for name in index])

    def entry(self, index: Names, row: Row, place: bytes) -> bytes:
        return self.entry_prefix(index, row) + place[len(ROWS) :]

    def encode(self, row: Row) -> bytes:
        return msgspec.msgpack.encode([row[name] for name in self.schema.columns])

    def decode(self, value: bytes) -> Row:
        """Columns that were added after the row are null."""
        columns = self.schema.columns
        return dict(zip_longest(columns, msgspec.msgpack.decode(value)[: len(columns)]))

    def route(self, offered: Mapping[str, Narrowing]) -> Route:
        """The one that narrows most, and the key where that is as good."""
        routes = []
        for columns in (self.schema.key, *self.prefixes):
            equal = len(list(takewhile(lambda name: offered.get(name) == "equal", columns)))
            routes.append(Route(columns, equal, equal < len(columns) and columns[equal] in offered))
        return min(routes, key=self.cost)

    def cost(self, route: Route) -> float:
        if route.columns in (self.schema.key, *self.schema.unique) and route.equal == len(route.columns):
            return 1
        return 1 + 1e6 / 1000.0 ** min(route.equal, 10) / (10 if route.has_range else 1)

    def known(self, route: Route) -> Names:
        """The columns that the route gives without a read."""
        key = self.schema.key
        return (*(() if route.columns == key else route.columns), *key, TIME)

    def search(self, ranges: Mapping[str, Range]) -> Search:
        """Finds at least the rows within the ranges."""
        route = self.route(shape_of(ranges))
        by_key = route.columns == self.schema.key
        prefix = ROWS if by_key else self.prefixes[route.columns]
        prefix += keys.pack_all([ranges[name].start for name in route.columns[: route.equal]])
        start, stop = keys.bounds(prefix, ranges[route.narrowed[-1]]) if route.has_range else (b"", None)
        stamps: Iterator[tuple[bytes, Stamp]]
        if by_key and route.equal == len(route.columns):
            stamps = ((prefix, stamp) for stamp in self.table.stamps([prefix]) if stamp)
        elif not route.narrowed:
            stamps = stamps_of(self.table, ranges, ROWS)
        else:
            stamps = self.table.scan_stamps(prefix, start=start, stop=stop)
        found = self._by_key(stamps) if by_key else self.by_index(route.columns, stamps)
        return Search(self.table, found, self.known(route), self.decode)

    def by_index(self, index: Names, entries: Iterator[tuple[bytes, Stamp]]) -> Iterator[Found]:
        """The live rows that these entries stand for."""
        types = [self.schema.columns[name] for name in index]
        key_types = [self.schema.columns[name] for name in self.schema.key]
        while chunk := list(islice(entries, _STEP_ROWS)):
            parts = [keys.unpack(entry, len(self.prefixes[index]), types) for entry, _ in chunk]
            places = [ROWS + entry[end:] for (entry, _), (_, end) in zip(chunk, parts, strict=True)]
            stamps = self.table.stamps(places)
            for (_, (_, tag)), (values, _), place, stamp in zip(chunk, parts, places, stamps, strict=True):
                if stamp and (stamp[1] == tag or self._still_has(place, index, values)):
                    yield (*values, *keys.unpack(place, len(ROWS), key_types)[0], stamp[0], place)

    def _by_key(self, stamps: Iterator[tuple[bytes, Stamp]]) -> Iterator[Found]:
        types = [self.schema.columns[name] for name in self.schema.key]
        for place, (time_ms, _) in stamps:
            yield (*keys.unpack(place, len(ROWS), types)[0], time_ms, place)

    def _still_has(self, place: bytes, index: Names, values: Sequence[Value]) -> bool:
        value = self.table.get(place)
        return value is not None and list(map(self.decode(value).get, index)) == values
