"""Finds named fields in a decoded record, and encodes the declared ones."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from msgspec import Raw, Struct

from pipeline.job import FieldType
from pipeline.model import Unusable
from pipeline.records.values import are_numbers, decoded
from pipeline.records.wire import ENCODERS

# Whatever its format, a decoded record is what JSON would give: dicts, lists and plain values.
Decoded = dict[str, Any]
Decoder = Callable[[bytes], Decoded]

# A declared type, or "single" for a key, a time or another field that has one value.
Use = FieldType | Literal["single"]


class Shape(Struct):
    """The parts of a record that a job reads, so that a decoder can skip the rest.

    The parts of a list are those of its elements.
    """

    use: Use | None = None
    parts: dict[str, Shape] = {}
    is_deferred: bool = False  # a float field that is seldom written, so that JSON may leave it as Raw text

    def add(self, name: str, use: Use) -> list[Shape]:
        """Returns the places where `lookup` may find the name."""
        flat = self.parts.setdefault(name, Shape())
        if flat.use in (None, "single"):
            flat.use = use
        outer, dot, inner = name.partition(".")
        return [flat, *self.parts.setdefault(outer, Shape()).add(inner, use)] if dot else [flat]

    def want(self, singles: Iterable[str | None], declared: Mapping[str, FieldType]) -> Shape:
        for name in filter(None, singles):
            self.add(name, "single")
        for name, field_type in declared.items():
            self.add(name, field_type)
        return self


# Takes a shape and `whole`. If that is false, the decoder may stop once it has the shape's parts.
DecoderFactory = Callable[[Shape, bool], Decoder]


def lookup(record: Decoded, name: str) -> Any:
    """A dotted name is a key of its own, as a column's is, or else a path into nested objects."""
    value = record.get(name)
    if value is None and "." in name:
        outer, _, inner = name.partition(".")
        if type(nested := record.get(outer)) is dict:
            return lookup(nested, inner)
    return value


def lookup_each(records: list[Decoded], name: str) -> list[Any]:
    return [lookup(record, name) for record in records] if "." in name else [r.get(name) for r in records]


class DeclaredFields:
    def __init__(self, types: Mapping[str, FieldType]) -> None:
        self._encoders = [(name, ENCODERS[field_type]) for name, field_type in types.items()]

    def encode(self, record: Decoded) -> list[bytes | None]:
        """A serialized Feature for each field, or None where it is left out."""
        features = []
        try:
            for name, encode in self._encoders:
                if type(value := lookup(record, name)) is Raw:
                    value = decoded(value)
                features.append(None if value is None else encode(value))
        except Unusable as error:
            raise Unusable(f'field "{name}": {error}') from None
        return features

    def check(self, records: list[Decoded]) -> None:
        """Raises what `encode` would for any of the records, at the cost of one call a field."""
        for name, encode in self._encoders:
            try:
                encode(_unchecked(lookup_each(records, name)))
            except Unusable as error:
                raise Unusable(f'item field "{name}": {error}') from None


def _unchecked(column: list[Any]) -> list[Any]:
    """A field's values in one flat list, without those that are plainly right."""
    types = set(map(type, column))
    if Raw in types:
        texts = [text for text in column if text is not None]
        return [] if are_numbers(texts) else _unchecked(list(map(decoded, texts)))
    if types.isdisjoint((list, type(None))):
        return column
    values = []
    for value in column:
        if type(value) is list:
            values += value
        elif value is not None:
            values.append(value)
    return values
