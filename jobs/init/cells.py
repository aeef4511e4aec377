"""A table's cells as a backfill will read them, once the job says what each column is."""

from contextlib import suppress

from jobs.init.columns import Column, id_text
from pipeline.files.cells import cell_reader
from pipeline.files.numbers import AmbiguousNumber, NumberReader
from pipeline.model import Unusable
from pipeline.records.values import as_float


def read_as_cells(column: Column) -> None:
    """Makes 42.0 the id 42 and, in a column of numbers, 1.234,5 a number and NA no value."""
    numbers = NumberReader(None, expects_point=True)
    read_id, read_number = cell_reader("id", numbers), cell_reader("number", numbers)
    assert read_id and read_number
    column.ids = {
        row: str(read_id(text))
        for row, value in column.values.items()
        if (text := repr(value) if type(value) is float else id_text(value))
    }
    if column.is_named_id or not all(type(value) is str and value for value in column.values.values()):
        return
    cells = dict.fromkeys(column.values.values())
    for cell in list(cells)[:1000]:
        numbers.observe(cell)
    with suppress(AmbiguousNumber, Unusable):
        for cell in cells:
            if (number := read_number(cell)) is not None:
                as_float(number)
            cells[cell] = number
        if any(cells.values()):
            column.values = {row: cells[cell] for row, cell in column.values.items() if cells[cell]}
