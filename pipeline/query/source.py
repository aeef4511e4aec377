"""The table `requests`: each partition finds and filters its own, and each request is there once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache, cached_property
from itertools import chain, islice

from fifokv.sql import reading
from fifokv.sql.plain import as_text
from fifokv.sql.reading import Found, Search
from fifokv.sql.source import Batch, Column, Narrowing, Plan, Range, SqlType, Value, free_name, shape_of
from pipeline.job import FieldType
from pipeline.join.requests import second_place
from pipeline.join.rows import Stamp
from pipeline.query import index
from pipeline.query.copies import Copy
from pipeline.query.fields import FieldReader, Layout
from pipeline.records.fields import DecoderFactory

_SQL_TYPES: Mapping[FieldType, SqlType] = {"int": "INTEGER", "float": "REAL", "string": "TEXT"}
_KNOWN = ("key", "time_ms", "partition", "offset")
_STEP_ENTRIES = 256


class RequestsSource:
    def __init__(self, layout: Layout, copies: Sequence[Copy]) -> None:
        self._layout, self._copies = layout, copies
        self._fields = _by_column(layout.fields)
        self._indexed = {column: name for column, name in self._fields.items() if name in layout.index}
        self._decoder = cache(self._new_decoder)  # A join asks again for each of its rows.
        self.columns = [
            Column("key", "TEXT"),
            Column("time_ms", "INTEGER"),
            Column("partition", "INTEGER", is_key=True),
            Column("offset", "INTEGER", is_key=True),
            *(Column(column, _SQL_TYPES[layout.fields[name]]) for column, name in self._fields.items()),
            Column("record", "TEXT" if layout.format == "json" else "BLOB"),
        ]

    def plan(self, offered: Mapping[str, Narrowing], used: Set[str]) -> Plan:
        route = self._route(offered)
        known = {*_KNOWN, route or "key"}
        # Keys that are not text are blobs, which SQLite orders in another way than the store does.
        narrowed = {c: how for c, how in offered.items() if c in known and (c, how) != ("key", "range")}
        how = "by key" if route == "key" else f"by the index on {route}"
        how = how if route else reading.without_keys(offered)
        cost = (
            10**7 if route is None else 1 if route == "key" else 100 if offered[route] == "equal" else 10**6
        )
        plan = reading.plan(how, cost, narrowed, not used <= known)
        text = f"{plan.text}, in each partition"
        if route in self._indexed and (count := sum(copy.entries is None for copy in self._copies)):
            text += f"; {count} of {len(self._copies)} read all values, as their index is not whole yet"
        return plan._replace(text=text)

    def batches(self, ranges: Mapping[str, Range], used: Set[str]) -> Iterator[Batch]:
        route, decode = self._route(shape_of(ranges)), self._decoder(frozenset(used))
        for copy in self._copies:
            if not ranges.get("partition", Range()).holds(copy.partition):
                continue
            known: Sequence[str] = _KNOWN
            if route == "key":
                found = _found(copy, _stamps_of_key(copy, ranges["key"].start.encode()))
            elif route and copy.entries:
                found, known = self._by_index(copy, route, ranges[route]), (*_KNOWN, route)
            else:
                found = _found(copy, reading.stamps_of(copy.table, ranges))
            others = {column: span for column, span in ranges.items() if column not in ("key", "partition")}
            yield from reading.batches(Search(copy.table, found, known, decode), others, used)

    def _route(self, offered: Mapping[str, Narrowing]) -> str | None:
        """The column to search by."""
        equal = [column for column in ("key", *self._indexed) if offered.get(column) == "equal"]
        return next(chain(equal, (column for column in self._indexed if column in offered)), None)

    def _by_index(self, copy: Copy, column: str, span: Range) -> Iterator[Found]:
        assert copy.entries
        name, layout = self._indexed[column], self._layout
        entries = index.entries(copy.entries, layout.index.index(name), _SQL_TYPES[layout.fields[name]], span)
        while chunk := list(islice(entries, _STEP_ENTRIES)):
            values = {offset: value for value, _, offset in chunk}
            pairs = [(at, offset) for _, key, offset in chunk for at in (key, second_place(key, offset))]
            stamps = zip(pairs, copy.table.stamps([place for place, _ in pairs]), strict=True)
            stored = ((place, stamp) for (place, offset), stamp in stamps if stamp and stamp[1] == offset)
            for *cells, offset, place in _found(copy, stored):
                value = values[offset]
                if isinstance(value, str) and len(value) == index.MAX_CHARACTERS:
                    value = self._decoder(frozenset([column]))(copy.table.get(place) or b"")[column]
                yield (*cells, offset, value, place)

    @cached_property
    def _decoders(self) -> DecoderFactory:
        return self._layout.decoders()

    def _new_decoder(self, used: frozenset[str]) -> Callable[[bytes], reading.Row]:
        columns = {column: name for column, name in self._fields.items() if column in used}
        readers = []
        if columns.keys() & self._indexed.keys():
            readers.append(FieldReader(self._layout, self._decoders))
        if plain := [name for name in columns.values() if name not in self._layout.index]:
            readers.append(FieldReader(self._layout, self._decoders, plain))

        def decode(record: bytes) -> reading.Row:
            fields = {name: value for reader in readers for name, value in reader.read(record).items()}
            row: dict[str, Value] = {column: fields[name] for column, name in columns.items()}
            if "record" in used:
                row["record"] = as_text(record) or record if self._layout.format == "json" else record
            return row

        return decode


def _by_column(fields: Iterable[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for name in fields:
        columns[free_name(name, [*_KNOWN, "record", *columns])] = name
    return columns


def _stamps_of_key(copy: Copy, key: bytes) -> Iterator[tuple[bytes, Stamp]]:
    first = [(key, stamp) for stamp in copy.table.stamps([key]) if stamp]
    places = chain(first, copy.table.scan_stamps(second_place(key, 0)[:-8]))
    return ((place, stamp) for place, stamp in places if index.key_at(place, stamp[1]) == key)


def _found(copy: Copy, stamps: Iterable[tuple[bytes, Stamp]]) -> Iterator[Found]:
    """Records that are ahead of the last commit count, unless it has passed them by."""
    partition, table, _, first_offset, skipped = copy
    for place, stamp in stamps:
        time_ms, offset = stamp
        if offset < first_offset or offset in skipped:
            continue
        key = index.key_at(place, offset)
        # A replay stores a request in the first place too, once the record that held it has expired.
        if key == place or table.stamps([key]) != [stamp]:
            yield as_text(key) or key, time_ms, partition, offset, place
