"""Loads files of lines into a series table, and says what became of them."""

import codecs
import gzip
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import IO, cast

import fifokv
from fifokv.series.batch import PER_SECOND
from fifokv.series.lines import read_lines
from fifokv.series.loader import Loader, open_or_create, would_expire
from fifokv.series.schema import Refused

_BUFFER_BYTES = 2**20  # They stay on disk, where the default would be larger than most series tables.
_CHUNK_BYTES = 2**20
_UNREADABLE = (OSError, EOFError, zlib.error)


def load_files(
    path: Path,
    name: str,
    files: Sequence[Path],
    form: str,
    precision: str | None,
    ttl: timedelta | None,
    max_series: int | None,
) -> int:
    """Returns the number of lines and files that were refused."""
    with fifokv.open(path, buffer_bytes=_BUFFER_BYTES) as store:
        if would_expire(store, name, ttl):
            raise fifokv.Error(
                f"Table {name!r} has points older than this --ttl, and they would be lost. "
                "Leave it out, or load into another table."
            )
        table = open_or_create(store, name, ttl, max_series)
        loader = Loader(table, form, PER_SECOND[precision] if precision else None)
        refused = sum(_load(loader, file) for file in files)
        loader.commit(settle=True)
        points = f"{loader.written:,} point{'s' * (loader.written != 1)}"
        outcomes = [f"Loaded {points} into {name!r}, which has {len(table.index):,} series."]
    if loader.expired:
        outcomes.append(f"Left out {loader.expired:,} that are older than its TTL.")
    if refused:
        outcomes.append(f"Refused {refused:,}, as reported above.")
    print(*outcomes)
    return refused


def _load(loader: Loader, path: Path) -> int:
    refused = read = 0
    try:
        opener = gzip.open if path.suffix == ".gz" else open
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else opener(path, "rb") as file:
            for lines in _chunks(cast(IO[bytes], file)):
                if not read and lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise OSError("it is UTF-16 text. Save it as UTF-8")
                for number, line in enumerate(() if loader.add_alike(lines) else lines, read + 1):
                    try:
                        loader.add(line)
                    except Refused as error:
                        refused += 1
                        print(f"{path}: line {number}: {error}", file=sys.stderr)
                read += len(lines)
                if loader.is_full:
                    loader.commit()
    except _UNREADABLE as error:
        print(f"{path}: cannot read on from line {read + 1}: {error}.", file=sys.stderr)
        return refused + 1
    return refused


def _chunks(file: IO[bytes]) -> Iterator[list[bytes]]:
    lines: list[bytes] = []
    size = 0
    try:
        for line in read_lines(file):
            lines.append(line)
            if (size := size + len(line)) >= _CHUNK_BYTES:
                yield lines
                lines, size = [], 0
    except _UNREADABLE:
        yield from [lines] if lines else ()  # Those before the damage are good.
        raise
    yield from [lines] if lines else ()
