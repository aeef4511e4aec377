"""Writes a result as CSV, as JSON lines, or as a table for a terminal. Blobs are in hexadecimal."""

import csv
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any

import msgspec

_TABLE_ROWS = 1000
_CELL_CHARACTERS = 60

Rows = Iterable[Sequence[Any]]


def print_csv(columns: Sequence[str], rows: Rows) -> None:
    """Lines end in \\n, for shell tools. The writer is told \\r\\n, so that it quotes both characters."""
    lines = SimpleNamespace(write=lambda line: sys.stdout.buffer.write(f"{line[:-2]}\n".encode()))
    writer = csv.writer(lines, lineterminator="\r\n")
    writer.writerow(columns)
    writer.writerows(_without_blobs(rows))


def print_json(columns: Sequence[str], rows: Rows) -> None:
    names: list[str] = []
    for name in columns:  # A join can give two columns one name.
        while name in names:
            name += "_"
        names.append(name)
    for row in _without_blobs(rows):
        sys.stdout.buffer.write(msgspec.json.encode(dict(zip(names, row, strict=True))) + b"\n")


def print_table(columns: Sequence[str], rows: Rows) -> None:
    rest = _without_blobs(rows)
    # With one column, as in a plan, there is room for all of it.
    most = _CELL_CHARACTERS if len(columns) > 1 else None
    lines = [[_shown(cell, most) for cell in row] for row in chain([columns], islice(rest, _TABLE_ROWS))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * min(width, _CELL_CHARACTERS) for width in widths])
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())
    if next(rest, None) is not None:
        print(f"These are the first {_TABLE_ROWS:,} rows. For all, add --format csv.", file=sys.stderr)


def _without_blobs(rows: Rows) -> Iterator[list[Any]]:
    return ([cell.hex() if type(cell) is bytes else cell for cell in row] for row in rows)


def _shown(cell: object, most: int | None) -> str:
    """Control characters are escaped, so that stored text cannot steer the terminal."""
    text = "NULL" if cell is None else str(cell)
    text = f"{text[: most - 3]}..." if most and len(text) > most else text
    return text if text.isprintable() else repr(text)[1:-1]
