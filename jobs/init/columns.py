"""Sampled records, turned into one column a field."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Literal

from jobs.sampling.contents import flatten
from jobs.sampling.wording import listed, quoted
from pipeline.errors import UsageError
from pipeline.model import Record
from pipeline.records.fields import Decoded

MOST_COLUMNS = 5000
_ID_WORDS = {"id", "ids", "uuid", "guid", "uid", "sku", "skus", "asin", "isbn", "hash", "zip", "postcode"}
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def words_of(name: str) -> list[str]:
    """Of snake_case, camelCase and the like."""
    return [word.lower() for word in _WORD.findall(name)]


def id_text(value: Any) -> str | None:
    """As ids compare."""
    kind = type(value)
    if kind is bytes:
        return bytes.decode(value, errors="surrogateescape") or None
    return (str(value) or None) if kind is str or kind is int else None


@dataclass(eq=False)
class Column:
    name: str
    kind: Literal["field", "header", "message"] = "field"  # message: its Kafka key or timestamp
    values: dict[int, Any] = field(default_factory=dict)  # by row; none is null

    @cached_property
    def words(self) -> set[str]:
        return set(words_of(self.name))

    @cached_property
    def is_named_id(self) -> bool:
        words = words_of(self.name.rpartition(".")[2])
        glued = r"(user|item|session|request|product|movie|video|ad|a|i|event|order|query|doc)ids?"
        return bool(words) and bool(_ID_WORDS & {words[0], words[-1]} or re.fullmatch(glued, words[-1]))

    @cached_property
    def ids(self) -> dict[int, str]:
        """The values that can be ids."""
        return {row: text for row, value in self.values.items() if (text := id_text(value))}

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.ids.values())

    @property
    def title(self) -> str:
        if self.kind == "message":
            return f"the Kafka {self.name}"
        return quoted(self.name) if self.kind == "field" else f"the header {quoted(self.name)}"

    def head(self, count: int) -> list[Any]:
        """Values from all over the sample."""
        return list(self.values.values())[:: -(-len(self.values) // count)]


class Columns:
    def __init__(self, records: Iterable[Decoded], messages: Iterable[Record] = ()) -> None:
        self.fields: dict[str, Column] = {}
        self.count = 0
        self.is_capped = False
        for row, record in enumerate(records):
            self.count += 1
            for name, value in flatten(record).items():
                if name not in self.fields and len(self.fields) == MOST_COLUMNS:
                    self.is_capped = True
                elif _can_be_written(name):
                    (self.fields.get(name) or self.fields.setdefault(name, Column(name))).values[row] = value
        self.key, self.timestamp = Column("key", "message"), Column("timestamp", "message")
        self.headers: dict[str, Column] = {}
        for row, message in enumerate(messages):
            self._add_message(row, message)

    def common(self, least_share: float, *extra: Column) -> list[Column]:
        """The fields and headers that this share of the records has."""
        columns = [*self.fields.values(), *self.headers.values(), *extra]
        return [
            column for column in columns if column.values and len(column.values) >= least_share * self.count
        ]

    def named(self, name: str, flag: str) -> Column:
        if column := self.fields.get(name) or self.headers.get(name):
            return column
        near = get_close_matches(name, self.fields, 1)
        fix = f"Did you mean {quoted(near[0])}?" if near else f"The fields are {listed(self.fields, 20)}."
        raise UsageError(f"{flag}: no sampled record has {quoted(name)}. {fix}")

    def _add_message(self, row: int, message: Record) -> None:
        if message.key:
            self.key.values[row] = message.key
        if message.timestamp_ms:
            self.timestamp.values[row] = message.timestamp_ms
        for name, value in message.headers or ():
            if value and _can_be_written(name):
                self.headers.setdefault(name, Column(name, "header")).values[row] = value


def _can_be_written(name: str) -> bool:
    """A job file takes no blank name, NUL or half of a surrogate pair."""
    return bool(name.strip()) and (name.isprintable() or not re.search("[\0\ud800-\udfff]", name))
