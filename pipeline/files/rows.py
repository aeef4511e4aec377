"""What every reader gives."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, Self

Row = tuple[int, bytes]


class Unreadable(bytes):
    """The text of a row that cannot be split into fields. It takes a payload's place, to be rejected."""

    error: str

    def __new__(cls, text: bytes, error: str) -> Self:
        row = super().__new__(cls, text)
        row.error = error
        return row


@dataclass
class Rows:
    """One open file's records, each with a number that counts from 1 and only rises."""

    records: Iterator[Row]
    unit: Literal["line", "row"]  # what the numbers count
    absent: Collection[str] | None = None  # the wanted fields that a table has no column for
