"""CSV and TSV files. Each row becomes a JSON object of its cells that are not empty."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from statistics import median_high

import msgspec

from pipeline.errors import Failure
from pipeline.files.cells import cell_reader
from pipeline.files.columns import Selection, Wanted, fold, select
from pipeline.files.numbers import AmbiguousNumber, NumberReader
from pipeline.files.rows import Row, Rows, Unreadable
from pipeline.records.limits import MAX_RECORD_BYTES

_SEPARATORS = ",;\t|"
_HEADER_ROWS = 30  # how far down the header may be
_SAMPLE_CHARACTERS = 2**18
_SQL_NULL = "\\N"
_SPACE_AFTER_QUOTE = re.compile(r'" +(?=[,;\t|]|\s*\Z)')

Cells = list[str]


def read_delimited(path: Path, file: io.BufferedReader, separator: str, wanted: Wanted | None) -> Rows:
    """`separator` is what the extension suggests. Spreadsheets write others under the same one."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    sample = text.readlines(_SAMPLE_CHARACTERS)
    sample += islice(text, max(0, 3 - len(sample)))
    layouts = (_layout(sample, each, wanted) for each in dict.fromkeys(separator + _SEPARATORS))
    _, separator, header, header_lines = max(layouts, key=lambda layout: layout[0])
    if not header:
        return Rows(iter(()), "line")
    selection = select(path, header, wanted)
    numbers = NumberReader(wanted.decimal_mark if wanted else None, expects_point=separator != ";")
    numeric = [column.index for column in selection.columns if column.use == "number"]
    for cells, _ in _leniently(sample[header_lines:], separator) if numeric else ():
        for index in numeric:
            numbers.observe(cells[index].strip() if index < len(cells) else "")
    rows = _split(path, chain(sample[header_lines:], text), separator, header_lines)
    return Rows(_objects(path, rows, header, selection, numbers), "line", selection.absent)


def _leniently(lines: Iterable[str], separator: str) -> Iterator[tuple[Cells, int]]:
    """The rows that are not blank, each with the number of its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        yield from ((cells, reader.line_num) for cells in reader if "".join(cells).strip())


def _layout(
    sample: list[str], separator: str, wanted: Wanted | None
) -> tuple[tuple[int, ...], str, Cells, int]:
    """How well the separator fits, and the header that it gives, with the number of its last line.

    The header is the first row with the most of the job's names or, failing that, as wide as the data.
    """
    rows = [
        ([cell.strip() for cell in cells], line)
        for cells, line in islice(_leniently(sample, separator), _HEADER_ROWS)
    ]
    if not rows:
        return (0, 0), separator, [], 0
    names = {fold(name) for name in wanted.uses} if wanted else set()
    width = median_high(max(at for at, cell in enumerate(cells, 1) if cell) for cells, _ in rows)

    def fit(cells: Cells) -> tuple[int, int]:
        # A data frame's index has no title.
        is_full = len(cells) >= width and all(cells[1:width])
        return len(names.intersection(fold(cell) for cell in cells if len(cell) < 256)), is_full

    header, line = max(rows, key=lambda row: fit(row[0]))
    alike = sum(1 < len(cells) == len(header) for cells, _ in rows)
    return (fit(header)[0], alike, len(header)), separator, header, line


def _split(
    path: Path, lines: Iterable[str], separator: str, before: int
) -> Iterator[tuple[int, Cells | Unreadable]]:
    """Each row with the number of its first line."""
    last = ""

    def remembered() -> Iterator[str]:
        nonlocal last
        for last in lines:  # noqa: UP028 - keeps the line for an error
            yield last

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True, strict=True)
    start = before + 1
    while True:
        try:
            for cells in reader:
                yield start, cells
                start = before + reader.line_num + 1
            return
        except csv.Error:
            if before + reader.line_num > start:  # The quote has swallowed rows that cannot be told apart.
                raise Failure(
                    f"{path}, line {start}: a quote opens a cell and is not closed as it should be.\n"
                    'Put the cell in quotes, and double each quote inside it: "a ""b"" c".'
                ) from None
            yield start, _split_stray_quotes(last, separator)
            start += 1


def _split_stray_quotes(line: str, separator: str) -> Cells | Unreadable:
    with suppress(csv.Error):
        tidied = [_SPACE_AFTER_QUOTE.sub('"', line)]
        return next(csv.reader(tidied, delimiter=separator, skipinitialspace=True, strict=True))
    if separator == "\t":  # Most writers of TSV never quote, so these quotes are text.
        return line.split(separator)
    return Unreadable(
        line.rstrip().encode(), "a quote inside a quoted cell is not doubled, or one is not closed"
    )


def _objects(
    path: Path,
    rows: Iterable[tuple[int, Cells | Unreadable]],
    header: Cells,
    selection: Selection,
    numbers: NumberReader,
) -> Iterator[Row]:
    columns = [(column.index, column.name, cell_reader(column.use, numbers)) for column in selection.columns]
    encode, constants, width = msgspec.json.Encoder().encode, selection.constants, len(header)
    for line, cells in rows:
        if isinstance(cells, Unreadable):
            yield line, cells
            continue
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                error = f"the row has {len(cells)} cells and the header {width}; a cell may lack its quotes"
                yield line, Unreadable(encode(cells), error)
                continue
            cells = (cells + [""] * width)[:width]
        elif cells == header:  # where files were joined end to end
            continue
        record: dict[str, object] = {}
        try:
            for index, name, read in columns:
                if (cell := cells[index].strip()) and cell != _SQL_NULL:
                    record[name] = read(cell) if read else cell
        except AmbiguousNumber as error:
            raise Failure(
                f'{path}, line {line}, column "{name}": {error}.\n'
                "Say which mark the decimals have, with --decimal-mark . or --decimal-mark ,"
            ) from None
        if record or "".join(cells).strip():
            yield line, encode(constants | record if constants else record)
