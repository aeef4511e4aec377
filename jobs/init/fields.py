"""Gives each field a type that its values fit, or the reason to leave it out."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jobs.init.columns import MOST_COLUMNS, Column, Columns
from jobs.init.times import TIME_WORDS, Timing
from jobs.sampling.wording import counted
from pipeline.job import FieldType
from pipeline.model import Unusable
from pipeline.records.values import shown
from pipeline.records.wire import ENCODERS

_MOST_MISFITS = 0.002
_EXACT_IN_FLOAT32 = 2**24
_MAP_KEYS = 200
_WHOLE = re.compile(r"\s*-?(0|[1-9][0-9]{0,19})(\.0*)?\s*|\s*(true|false)\s*", re.IGNORECASE)
_FRACTION = re.compile(r"(?i)\s*[-+]?([0-9]*\.[0-9]+(e[-+]?[0-9]+)?|[0-9]e[-+][0-9]+|nan|inf)\s*")
_MEASURE_WORDS = {"price", "score", "rate", "ratio", "ctr", "prob", "weight", "amount", "avg", "mean", "bid"}
_PRIVATE = re.compile(
    r"(.* )?(e ?mail( address)?|pass(word|wd)|secret|(auth|access|session|refresh) token|authorization"
    r"|api key|cookie|ssn|phone( number)?|ip( addr(ess)?)?|(first|last|full) name|card number)"
)
_SUBJECT_WORDS = {"user", "uid", "item", "query", "product", "customer", "member", "title", "visitor"}


@dataclass
class Field:
    name: str
    type: FieldType | None  # None where no type fits
    note: str = ""
    is_used: bool = True

    def leave_out(self, reason: str) -> None:
        if self.is_used:
            self.is_used, self.note = False, reason


def propose_fields(columns: Columns, skipped: Collection[Column], is_typed: bool = False) -> list[Field]:
    """`is_typed` says that the format has settled the types, as an Example does."""
    maps = _maps(columns)
    fields = [Field(name, None, "an object whose keys are data, not names", False) for name in maps]
    for name, column in columns.fields.items():
        is_object = all(type(value) is dict for value in column.values.values())
        if not (is_object or column in skipped or name.startswith(tuple(f"{outer}." for outer in maps))):
            fields.append(_native(column) if is_typed else _judged(column, columns.count))
    if columns.is_capped and not maps:
        fields.append(Field("...", None, f"only the first {MOST_COLUMNS:,} fields were looked at", False))
    return fields


def gives_away(column: Column, outcomes: Mapping[int, bool]) -> bool:
    """Whether the column tells the positives from the negatives, as one filled in afterwards does."""
    positives = [row for row, is_positive in outcomes.items() if is_positive]
    negatives = [row for row, is_positive in outcomes.items() if not is_positive]
    if min(len(positives), len(negatives)) < 15:
        return False

    def texts(rows: list[int]) -> list[str]:
        return [shown(column.values.get(row)) for row in rows[:: -(-len(rows) // 300)]]

    [(usual, count)] = Counter(seen := texts(negatives)).most_common(1)
    return count >= 0.95 * len(seen) and (others := texts(positives)).count(usual) <= 0.05 * len(others)


def _maps(columns: Columns) -> list[str]:
    rare = (name for name, column in columns.fields.items() if len(column.values) < 0.05 * columns.count)
    outers = Counter(name.rpartition(".")[0] for name in rare)
    return [outer for outer, count in outers.items() if count > _MAP_KEYS and outer in columns.fields]


def _elements(values: Collection[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if type(value) is list else (value,)


def _native(column: Column) -> Field:
    kinds = set(map(type, _elements(column.values.values())))
    if len(kinds) != 1:
        return Field(
            column.name, None, "its type differs between records" if kinds else "always empty", False
        )
    types: dict[type, FieldType] = {bytes: "string", int: "int", float: "float"}
    return Field(column.name, types[kinds.pop()])


def _judged(column: Column, rows: int) -> Field:
    field = typed(column)
    spaced = " ".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", column.name).lower()))
    if field.type == "string" and _PRIVATE.fullmatch(spaced):
        field.leave_out("looks personal or secret")
    elif _is_time(column):
        field.leave_out("a time, which may be later than the request")
    elif _names_each_record(column, field, rows):
        field.leave_out("differs in every record")
    return field


def _is_time(column: Column) -> bool:
    values = column.head(20)
    is_text = all(type(value) is str and re.search("[-/:]", value) for value in values)
    return bool(is_text or column.words & TIME_WORDS) and Timing(column).readable(values) == len(values)


def _names_each_record(column: Column, field: Field, rows: int) -> bool:
    is_name = field.type == "string" or (
        field.type == "int" and column.words <= {"unnamed", "0", "index", "row"}
    )
    return is_name and len(column.distinct) == rows >= 200 and not column.words & _SUBJECT_WORDS


def typed(column: Column) -> Field:
    values = list(_elements(column.values.values()))
    kinds = set(map(type, values))
    if not values:
        return Field(column.name, None, "always an empty list", False)
    if kinds <= {dict, list}:
        return Field(column.name, None, "a list of objects or of lists, which a feature cannot hold", False)
    distinct = list({value for value in values if type(value) not in (dict, list, type(None))})
    misfits: list[Any] = []
    for field_type in _fitting_types(column, distinct):
        own = _misfits(column, field_type)
        if len(own) <= _MOST_MISFITS * len(column.values):
            note = (
                f"{counted(len(own), 'sampled record')} would be rejected, as for {shown(own[0])}"
                if own
                else ""
            )
            return Field(column.name, field_type, note)
        misfits = misfits or own
    return Field(column.name, None, f"no one type takes its values, as {shown(misfits[0])} shows", False)


def _fitting_types(column: Column, distinct: list[Any]) -> list[FieldType]:
    """The types to try, best first."""
    kinds = Counter(map(_kind, distinct))
    if column.is_named_id and not kinds["fraction"]:
        # A data frame writes ids as 42.0, which as text would not be the id 42.
        return ["int", "string"] if kinds["point"] and not kinds["text"] else ["string", "int"]
    if kinds["text"] * 2 >= len(distinct):
        return ["string"]
    if kinds["fraction"]:
        return ["string"] if column.is_named_id else ["float"]
    if kinds["text"]:
        return ["string", "int"] if kinds["code"] else ["int", "string"]
    if kinds["code"]:
        return ["string"]
    if kinds["large"]:
        return ["int", "string"]
    is_measure = kinds["point"] or kinds["nan"] or column.words & _MEASURE_WORDS
    return ["float"] if is_measure else ["int"]


def _kind(value: Any) -> str:
    if type(value) is str:
        if not _WHOLE.fullmatch(value):
            if re.fullmatch(r"\+?[0-9]+", value):
                return "code"  # with zeros in front, or very long
            if not _FRACTION.fullmatch(value):
                return "text"
        elif "." not in value:
            return "whole" if value.strip().isalpha() else _kind(int(value))
        value = float(value)
    if type(value) is bytes:
        return "text"
    if value != value or abs(value) == float("inf"):
        return "nan"
    if value != int(value):
        return "fraction"
    return "large" if abs(value) > _EXACT_IN_FLOAT32 else "whole" if isinstance(value, int) else "point"


def _misfits(column: Column, field_type: FieldType) -> list[Any]:
    """The values that the join's own encoder refuses."""
    encode = ENCODERS[field_type]
    try:
        encode(list(_elements(column.values.values())))
    except Unusable:
        pass
    else:
        return []
    misfits = []
    for value in column.values.values():
        try:
            encode(value)
        except Unusable:
            misfits.append(value)
    return misfits
