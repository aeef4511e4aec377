"""Reads many lines in one step, column by column, where they all have the same numeric fields and a time.

This is only a shortcut. It gives None for anything unusual, which is then read line by line.
"""

import re
from collections.abc import Callable

import numpy as np

from fifokv.series.batch import Alike
from fifokv.series.lines import NUMBER, line_series, put_series, read_time_ms
from fifokv.series.points import Array

_WORD = r"[^\s\\#\ufeff][^ \\\n]*+"
_TIME = "([0-9]{1,19}+)"
_VALUES = {False: f"({NUMBER})", True: "(-?[0-9]{1,18}+)i"}
_FIRST_LINE = re.compile(rf"{_WORD} ((?:[^\s\\,=]++=[-0-9][^\s,]*+,?)++) ")
_PUT = rf"(?:put )?+([^\s#\ufeff]\S*+) {_TIME} ({NUMBER})((?: [^\n]*+)?)"


def line_protocol_alike(text: str, per_second: int | None) -> Alike | None:
    if not (first := _FIRST_LINE.match(text)):
        return None
    is_int = {field.partition("=")[0]: field.endswith("i") for field in first[1].split(",")}
    pattern = ",".join(f"{re.escape(name)}={_VALUES[whole]}" for name, whole in is_int.items())
    if "" in is_int or not (columns := _columns(f"({_WORD}) {pattern} {_TIME}", text)):
        return None
    heads, *cells, times = columns
    fields = {
        name: _numbers(column, int if whole else float)
        for (name, whole), column in zip(is_int.items(), cells, strict=True)
    }
    if not all(np.isfinite(values).all() for values in fields.values()):
        return None
    distinct, series = _distinct(heads)
    return Alike(list(map(line_series, distinct)), series, _times_ms(times, per_second), fields)


def puts_alike(text: str, per_second: int | None) -> Alike | None:
    if not (columns := _columns(_PUT, text)):
        return None
    metrics, times, cells, tags = columns
    values = _numbers(cells, float)
    if not np.abs(values).max() < 2**53 or "put" in metrics:  # An integer may have been rounded.
        return None
    distinct, series = _distinct(list(map(str.__add__, metrics, tags, strict=True)))
    keys = [put_series(*head.split()) for head in distinct]
    return Alike(keys, series, _times_ms(times, per_second), {"value": values})


def _columns(line: str, text: str) -> list[list[str]] | None:
    """Each group of the pattern, if every line matches it."""
    pattern = re.compile(rf"^{line}\r?(?:\n|\Z)", re.MULTILINE)
    pieces, step = pattern.split(text), pattern.groups + 1
    return None if any(pieces[::step]) else [pieces[group::step] for group in range(1, step)]


def _numbers(cells: list[str], kind: Callable[[str], float]) -> Array:
    return np.fromiter(map(kind, cells), np.int64 if kind is int else np.float64, len(cells))


def _distinct(cells: list[str]) -> tuple[list[str], Array]:
    """Those that differ, in the order of their first use, and each cell's place among them."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def _times_ms(cells: list[str], per_second: int | None) -> Array:
    distinct, places = _distinct(cells)
    return np.array([read_time_ms(text, per_second) for text in distinct], np.int64)[places]
