"""Fills indexes from the rows, and keeps the unique ones unique."""

import reprlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NoReturn

from xxhash import xxh3_64_intdigest

import fifokv
from fifokv.sql.source import Value
from fifokv.typed.rows import ROWS, Row, Rows
from fifokv.typed.schema import Clash, Names

_STEP_ENTRIES = 1024


def entry_of(rows: Rows, index: Names, row: Row, place: bytes) -> bytes:
    entry = rows.entry(index, row, place)
    if len(entry) > fifokv.MAX_KEY_BYTES:
        raise ValueError(
            f"The index on {_listed(index)} of table {rows.table.name!r} takes {fifokv.MAX_KEY_BYTES:,} "
            f"bytes with the key, and a row has {len(entry):,}. Index a shorter column."
        )
    return entry


def build(rows: Rows, indexes: Sequence[Names]) -> None:
    """Writes every row's entries. They count once the schema lists their index."""
    table = rows.table
    pending: list[tuple[bytes, int, int]] = []

    def write() -> None:
        entries, times_ms, tags = zip(*pending, strict=True)
        table.put_many([(entry, b"") for entry in entries], times_ms=times_ms, tags=tags)
        pending.clear()

    for place, value in table.scan(ROWS) if indexes else ():
        if stamp := table.stamps([place])[0]:
            row, tag = rows.decode(value), xxh3_64_intdigest(value)
            pending += [(entry_of(rows, index, row, place), stamp[0], tag) for index in indexes]
        if len(pending) >= _STEP_ENTRIES:
            write()
    if pending:
        write()
    table.flush()


def check_stored(rows: Rows, index: Names) -> None:
    """Raises Clash if two rows have the same values in this index."""
    found = rows.by_index(index, rows.table.scan_stamps(rows.prefixes[index]))
    for first, second in pairwise(cells[: len(index)] for cells in found):
        if first == second and None not in first:
            _refuse(rows, index, first)


def check_new(rows: Rows, index: Names, new: Sequence[tuple[bytes, Row]]) -> None:
    """Raises Clash unless the index stays unique after each row, since a kill may keep the first few."""
    holders: dict[bytes, bytes] = {}  # of the values that new rows have
    held: dict[bytes, bytes] = {}  # the reverse
    for place, row in new:
        holders.pop(held.get(place, b""), None)
        held[place] = prefix = rows.entry_prefix(index, row)
        values = [row[name] for name in index]
        if None in values:
            continue
        if prefix in holders or any(other not in held for other in _holders(rows, index, prefix)):
            _refuse(rows, index, values)
        holders[prefix] = place


def _holders(rows: Rows, index: Names, prefix: bytes) -> Iterator[bytes]:
    return (cells[-1] for cells in rows.by_index(index, rows.table.scan_stamps(prefix)))


def _refuse(rows: Rows, index: Names, values: Sequence[Value]) -> NoReturn:
    raise Clash(
        f"The unique index on {_listed(index)} of table {rows.table.name!r} would have two rows with "
        f"{', '.join(map(reprlib.repr, values))}. Change or delete one."
    )


def _listed(index: Names) -> str:
    return ", ".join(map(repr, index))
