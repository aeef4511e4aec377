"""A typed table's columns, key and indexes, as its metadata stores them, and the checks that they imply."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal

import msgspec

import fifokv
from fifokv.sql.source import MAX_INTEGER, MIN_INTEGER, SqlType, Value

VERSION = 1
TIME = "time_ms"
MAX_COLUMNS = 1000

SQL_TYPES: dict[type, SqlType] = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}

Names = tuple[str, ...]


class Clash(fifokv.Error):
    """A row or a schema disagrees with the table: in a type, or in a value that must be unique."""


class Schema(msgspec.Struct, frozen=True):
    columns: dict[str, SqlType]
    key: Names
    index: tuple[Names, ...] = ()
    unique: tuple[Names, ...] = ()
    kind: Literal["typed"] = "typed"
    version: int = VERSION

    @property
    def indexes(self) -> list[Names]:
        return list(dict.fromkeys(self.unique + self.index))


def stored_schema(table: fifokv.Table) -> Schema:
    metadata = table.metadata
    if metadata.get("kind") != "typed":
        raise Clash(f"Table {table.name!r} is not a typed table. Give the new one another name.")
    if metadata.get("version") != VERSION:
        raise fifokv.Error(
            f"Table {table.name!r} has typed format {metadata.get('version')}, and this fifokv reads format "
            f"{VERSION}. Open the store with the release that wrote it."
        )
    return msgspec.convert(metadata, Schema)


def checked_columns(columns: Mapping[str, type]) -> dict[str, SqlType]:
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise ValueError(f"A table has 1 to {MAX_COLUMNS:,} columns, not {len(columns):,}.")
    taken = {TIME}
    for name, python_type in columns.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError(f"A column's name must be printable text, not {name!r}.")
        if name.lower() in taken:
            raise ValueError(f"Rename column {name!r}. Every row has {TIME}, and SQL's names ignore case.")
        if python_type not in SQL_TYPES:
            raise TypeError(f"Column {name!r} must be int, float, str or bytes, not {python_type!r}.")
        taken.add(name.lower())
    return {name: SQL_TYPES[python_type] for name, python_type in columns.items()}


def checked_names(names: str | Sequence[str], columns: Mapping[str, SqlType]) -> Names:
    """The columns of a key or an index."""
    names = (names,) if isinstance(names, str) else tuple(names)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"A key or an index needs a column, and names each once, unlike {names!r}.")
    for name in names:
        if name not in columns:
            raise ValueError(f"There is no column {name!r}. The columns are {', '.join(map(repr, columns))}.")
    return names


def checked_indexes(
    indexes: Iterable[str | Sequence[str]], columns: Mapping[str, SqlType]
) -> tuple[Names, ...]:
    listed = [indexes] if isinstance(indexes, str) else indexes
    return tuple(checked_names(names, columns) for names in listed)


def checked_value(table: str, column: str, sql_type: SqlType, value: Any) -> Value:
    """The value as it is stored. A NaN is a null, as in SQLite."""
    if value is None:
        return None
    if sql_type == "TEXT" and isinstance(value, str) and _is_text(value):
        return str.__str__(value)
    if sql_type == "BLOB" and isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    # The abstract types are for NumPy's numbers, and slow to check.
    is_whole = isinstance(value, int) or (not isinstance(value, float) and isinstance(value, Integral))
    is_integer = is_whole and MIN_INTEGER <= int(value) <= MAX_INTEGER
    if sql_type == "INTEGER" and is_integer:
        return int(value)
    if sql_type == "REAL" and (is_integer if is_whole else isinstance(value, float | Real)):
        return float(value) + 0.0 if value == value else None
    wanted = {"INTEGER": "an int of 64 bits", "REAL": "a float", "TEXT": "valid text", "BLOB": "bytes"}
    raise Clash(
        f"Column {column!r} of table {table!r} takes {wanted[sql_type]}, not the "
        f"{type(value).__name__} {reprlib.repr(value)}. Convert it first."
    )


def _is_text(value: str) -> bool:
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False
