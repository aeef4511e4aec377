"""One cell of a CSV or TSV file as a JSON value. None leaves it out."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import msgspec

from pipeline.files.columns import Use
from pipeline.files.numbers import NumberReader

CellReader = Callable[[str], object]

# How R, SQL clients and Spark write a missing number. In a column of text, these are text.
_NO_NUMBER = frozenset(("NA", "NULL", "null"))
# One missing id makes a data frame write the rest of its column as floats.
_ID_AS_FLOAT = re.compile(r"-?[0-9]{1,15}\.0")
_MAX_LITERAL_CHARACTERS = 2**20
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def cell_reader(use: Use | None, numbers: NumberReader) -> CellReader | None:
    """For cells that are trimmed and not empty. None where they stay as they are."""

    def read_number(cell: str) -> object:
        if cell[0] == "[":
            return _structure(cell)
        return None if cell in _NO_NUMBER else numbers.read(cell)

    readers: dict[Use | None, CellReader | None] = {
        "id": _read_id,
        "single": None,
        "number": read_number,
        "text": _read_list,
    }
    return readers.get(use, _read_list_or_object)


def _read_id(cell: str) -> str:
    return cell[:-2] if cell.endswith(".0") and _ID_AS_FLOAT.fullmatch(cell) else cell


def _read_list(cell: str) -> object:
    return _structure(cell) if cell[0] == "[" else cell


def _read_list_or_object(cell: str) -> object:
    return _structure(cell) if cell[0] in "[{" else cell


def _structure(cell: str) -> object:
    """JSON, or a list as a data frame prints it: ['a', 'b']. Anything else is text."""
    with suppress(ValueError, RecursionError):
        return _check_json(cell)
    with suppress(ValueError, RecursionError):
        json.loads(cell)  # Takes NaN and Infinity, as the record's decoder does.
        return msgspec.Raw(cell)
    if len(cell) <= _MAX_LITERAL_CHARACTERS:
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            # NumPy prints ['a' 'b'], which Python would read as ['ab'].
            return msgspec.Raw(json.dumps(ast.literal_eval(re.sub(r"(?<=[^\\\[ ]')\s+(?=')", ", ", cell))))
    return cell
