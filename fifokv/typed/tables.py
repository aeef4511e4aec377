"""A typed table, as callers see it."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

import fifokv
from fifokv.sql import reading
from fifokv.sql.source import Batch, Range
from fifokv.typed import indexes
from fifokv.typed.rows import Row, Rows
from fifokv.typed.schema import (
    TIME,
    Clash,
    Schema,
    checked_columns,
    checked_indexes,
    checked_names,
    checked_value,
    stored_schema,
)

Indexes = Iterable[str | Sequence[str]]

# A check and the write that it allows are one step, whichever handle or thread makes them.
_locks: WeakKeyDictionary[fifokv.Store, dict[str, threading.Lock]] = WeakKeyDictionary()


def table(
    store: fifokv.Store,
    name: str,
    columns: Mapping[str, type] | None = None,
    *,
    key: str | Sequence[str] | None = None,
    index: Indexes | None = None,
    unique: Indexes | None = None,
    ttl: timedelta | None = None,
    **settings: Any,
) -> TypedTable:
    """Open a typed table or, given columns, a key and a TTL, create it. `settings` are `Store.table`'s.

    Columns that are new are added. Indexes that are given replace the stored ones, and new ones are built.
    """
    lock = _locks.setdefault(store, {}).setdefault(name, threading.Lock())
    with lock:
        old = None if _is_blank(store, name) else stored_schema(store.table(name))
        schema = _with_columns(name, old, columns, key)
        schema = replace(
            schema,
            index=schema.index if index is None else checked_indexes(index, schema.columns),
            unique=schema.unique if unique is None else checked_indexes(unique, schema.columns),
        )
        if old and schema != old:
            rows = Rows(store.table(name), schema)
            indexes.build(rows, [each for each in schema.indexes if each not in old.indexes])
            for each in set(schema.unique) - set(old.unique):
                indexes.check_stored(rows, each)
        raw = store.table(name, ttl, **settings)
        if schema != old:
            raw.set_metadata(raw.metadata | msgspec.to_builtins(schema))
    return TypedTable(raw, lock)


def _is_blank(store: fifokv.Store, name: str) -> bool:
    """A kill can leave a table that has not got its schema yet."""
    if name not in store.table_names():
        return True
    return not store.table(name).metadata and not store.table(name).stats().files


def _with_columns(
    name: str, old: Schema | None, columns: Mapping[str, type] | None, key: str | Sequence[str] | None
) -> Schema:
    given = {} if columns is None else checked_columns(columns)
    if old is None:
        if not given or key is None:
            raise fifokv.Error(f"There is no typed table {name!r}. Create it with columns, a key and a ttl.")
        return Schema(given, checked_names(key, given))
    for column, sql_type in old.columns.items():
        if given and given.get(column) != sql_type:
            raise Clash(f"Table {name!r} has the {sql_type} column {column!r}. Keep it, or use a new table.")
    if key is not None and checked_names(key, old.columns | given) != old.key:
        raise Clash(f"Table {name!r} has the key {old.key!r}. Keep it, or use a new table.")
    return replace(old, columns=old.columns | given)


class TypedTable:
    """Rows are dicts. Any thread may call any method."""

    def __init__(self, raw: fifokv.Table, lock: threading.Lock) -> None:
        self.name = raw.name
        self.raw = raw
        """The table underneath, for `flush`, `set_clock` and `stats`."""
        self._lock = lock

    @property
    def schema(self) -> Schema:
        return stored_schema(self.raw)

    def put(self, row: Mapping[str, Any]) -> None:
        self.put_many([row])

    def put_many(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Stores all the rows or, on a clash or lack of room, none. Each replaces the one with its key."""
        given = list(rows)
        with self._lock:
            layout = Rows(self.raw, self.schema)
            new = [(layout.place(row), row) for row in (self._checked(layout.schema, row) for row in given)]
            for index in layout.schema.unique:
                indexes.check_new(layout, index, new)
            self._write(layout, new, [self._time_ms(row) for row in given])

    def get(self, *key: Any) -> Row | None:
        """The row with these values in its key, or None."""
        return next(self.find(**self._key(key)), None)

    def find(self, /, **values: Any) -> Iterator[Row]:
        """The rows that have these values, through the key or an index where one fits."""
        layout = Rows(self.raw, self.schema)
        types = layout.schema.columns
        ranges = {}
        for name in checked_names(list(values), types) if values else ():
            if (value := checked_value(self.name, name, types[name], values[name])) is None:
                raise ValueError(f"No row equals a null in {name!r}. Ask with IS NULL in SQL.")
            ranges[name] = Range.of(value)
        search = layout.search(ranges)
        return _as_dicts(reading.batches(search, ranges, types.keys()), [*types, TIME])

    def delete(self, *key: Any) -> None:
        with self._lock:
            layout = Rows(self.raw, self.schema)
            self.raw.delete(layout.place(self._checked(layout.schema, self._key(key))))

    def rebuild_indexes(self) -> None:
        """Writes every index again from the rows."""
        with self._lock:
            indexes.build(Rows(self.raw, self.schema), self.schema.indexes)

    def _key(self, values: Sequence[Any]) -> dict[str, Any]:
        names = self.schema.key
        if len(values) != len(names):
            raise ValueError(f"The key of table {self.name!r} is {names!r}. Give one value for each column.")
        return dict(zip(names, values, strict=True))

    def _checked(self, schema: Schema, row: Mapping[str, Any]) -> Row:
        if not isinstance(row, Mapping):
            raise TypeError(f"A row must be a dict of columns and values, not {type(row).__name__}.")
        for name in row.keys() - schema.columns.keys() - {TIME}:
            raise Clash(f"Table {self.name!r} has no column {name!r}. Open it with that column added.")
        checked = {n: checked_value(self.name, n, kind, row.get(n)) for n, kind in schema.columns.items()}
        for name in schema.key:
            if checked[name] is None:
                raise Clash(f"Column {name!r} is in the key of table {self.name!r}. Give it a value.")
        return checked

    def _time_ms(self, row: Mapping[str, Any]) -> int:
        if isinstance(time_ms := checked_value(self.name, TIME, "INTEGER", row.get(TIME)), int):
            return time_ms
        if self.raw.own_clock:
            raise Clash(f"Table {self.name!r} has its own clock. Give each row a {TIME}.")
        return time.time_ns() // 10**6

    def _write(self, layout: Rows, new: Sequence[tuple[bytes, Row]], times_ms: Sequence[int]) -> None:
        places = [place for place, _ in new] if layout.prefixes else []
        stamps = zip(places, self.raw.stamps(places), strict=True)
        latest_ms = {place: stamp[0] for place, stamp in stamps if stamp}
        items, item_times_ms, tags = [], [], []
        for (place, row), time_ms in zip(new, times_ms, strict=True):
            value = layout.encode(row)
            # A kill may keep an entry without its row. It then serves the old row, so it must last as long.
            latest_ms[place] = entry_ms = max(time_ms, latest_ms.get(place, time_ms))
            items += [(indexes.entry_of(layout, index, row, place), b"") for index in layout.prefixes]
            items.append((place, value))
            item_times_ms += [*[entry_ms] * len(layout.prefixes), time_ms]
            tags += [xxh3_64_intdigest(value)] * (len(layout.prefixes) + 1)
        self.raw.put_many(items, times_ms=item_times_ms, tags=tags)


def _as_dicts(batches: Iterator[Batch], names: Sequence[str]) -> Iterator[Row]:
    for batch in batches:
        columns = {name: batch.column(name) for name in names}
        for at in range(batch.size):
            yield {name: cells[at] for name, cells in columns.items()}
