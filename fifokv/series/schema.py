"""A series table's columns and settings, which are kept as the table's metadata."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fifokv.errors import Error

KIND = "series"
VERSION = 1
# SQLite tells which of a table's first 63 columns a query names, and buckets are grouped by those tags.
MAX_TAGS = 56
MAX_FIELDS = 1900  # SQLite allows 2,000 columns.
MAX_NAME_CHARACTERS = 256
METRIC, TIME = "metric", "time_ms"
BUCKET, AGGREGATE, POINTS = "_bucket", "_aggregate", "_points"

FieldType = Literal["float", "int", "bool", "str"]


class Refused(Error):
    """A point is malformed or does not fit its table. Nothing of it was written."""


class Schema(Struct, frozen=True, kw_only=True):
    kind: str = KIND
    version: int = VERSION
    slice_ms: int
    max_series: int
    next_series: int = 0  # Ids are never used twice, as a longer TTL can bring expired points back.
    tags: tuple[str, ...] = ()
    fields: dict[str, FieldType] = {}

    def extended(self, tags: Iterable[str], fields: Mapping[str, FieldType]) -> Schema:
        """With these columns too. Raises Refused if one of them does not fit."""
        new_tags = [tag for tag in tags if tag not in self.tags]
        new_fields = {name: kind for name, kind in fields.items() if self.fields.get(name) != kind}
        if not (new_tags or new_fields):
            return self
        for name, kind in new_fields.items():
            if name in self.fields:
                raise Refused(
                    f"field {shown(name)} is of type {self.fields[name]}, and this value is of type {kind}. "
                    "A field keeps its first type: convert the value, or use another name."
                )
        self._check_names(new_tags, new_fields)
        grown = replace(self, tags=(*self.tags, *new_tags), fields=self.fields | new_fields)
        for what, names, limit in ("tag", grown.tags, MAX_TAGS), ("field", list(grown.fields), MAX_FIELDS):
            if len(names) > limit:
                raise Refused(
                    f"{what} {shown(names[limit])} is past the limit of {limit:,}. Use another table."
                )
        return grown

    def _check_names(self, new_tags: Iterable[str], new_fields: Iterable[str]) -> None:
        built_in = (METRIC, TIME, BUCKET, AGGREGATE, POINTS)
        taken = {
            _folded(name): (what, name)
            for what, names in (("the column", built_in), ("tag", self.tags), ("field", self.fields))
            for name in names
        }
        for what, names in ("tag", new_tags), ("field", new_fields):
            for name in names:
                if not 0 < len(name) <= MAX_NAME_CHARACTERS or "\0" in name:
                    raise Refused(
                        f"{what} {shown(name)} needs a name of 1 to {MAX_NAME_CHARACTERS} characters, "
                        "with no NUL."
                    )
                if other := taken.get(_folded(name)):
                    raise Refused(
                        f"{what} {shown(name)} and {other[0]} {shown(other[1])} would be one column in SQL. "
                        "Rename it."
                    )
                taken[_folded(name)] = (what, name)


def shown(value: object) -> str:
    """Short, and on one line."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _folded(name: str) -> bytes:
    """SQL ignores the case of ASCII letters only."""
    return name.encode().lower()
