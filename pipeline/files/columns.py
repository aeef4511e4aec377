"""Matches a table's columns to the fields that a job names."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self
from urllib.parse import unquote

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.model import Side

# id: a key, an item or an action's id. single: a time or a type. nested: holds the fields of dotted names.
Use = Literal["id", "single", "number", "text", "nested"]
DecimalMark = Literal[".", ","]

_BETWEEN_WORDS = re.compile(r"[\s_-]+")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def fold(name: str) -> str:
    """The spelling in which "Request ID" and "request_id" are the same."""
    return _BETWEEN_WORDS.sub("", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True)
class Wanted:
    """The fields that a job reads from one log."""

    uses: Mapping[str, Use]
    required: Mapping[str, str]  # those that no file can do without, and the setting that names each
    decimal_mark: DecimalMark | None = None

    @classmethod
    def of(cls, job: Job, side: Side, decimal_mark: DecimalMark | None = None) -> Self:
        log = job.features if side == "features" else job.actions
        named: list[tuple[str, str | None, Use]] = [("key", log.key, "id"), ("time", log.time, "single")]
        uses: dict[str, Use] = {n: "text" if kind == "string" else "number" for n, kind in log.fields.items()}
        if side == "features":
            named.append(("items", job.features.items, "text"))
        else:
            named += [("type", job.actions.type, "single"), ("item", job.actions.item, "id")]
            uses |= {label.field: "number" for label in job.labels if label.field}
            uses |= {job.actions.id: "id"} if job.actions.id else {}
        uses |= {name: use for _, name, use in named if name}
        required = {name: f"{setting} under [{side}]" for setting, name, _ in named if name}
        return cls(uses, required, decimal_mark)


@dataclass(frozen=True)
class Column:
    index: int
    name: str  # as the job spells it
    use: Use | None  # None where there is no job


@dataclass(frozen=True)
class Selection:
    columns: list[Column]
    constants: dict[str, str]  # from the folders' names
    absent: list[str]


def select(path: Path, header: Sequence[str], wanted: Wanted | None) -> Selection:
    """With no job, every column that has a name. Raises Failure if a required one is missing."""
    in_path = _partition_values(path)
    if wanted is None:
        every = [Column(index, name, None) for index, name in enumerate(header) if name]
        return Selection(every, {name: value for name, value in in_path.items() if name not in header}, [])
    columns: dict[str, Column] = {}
    constants, absent = {}, []
    for name, use in wanted.uses.items():
        outer = name.partition(".")[0]
        if (index := _find(path, header, name)) is not None:
            columns[name] = Column(index, name, use)
        elif outer != name and (index := _find(path, header, outer)) is not None:
            columns.setdefault(outer, Column(index, outer, "nested"))
        elif name in in_path:
            constants[name] = in_path[name]
        elif name in wanted.required:
            raise _missing(path, header, name, wanted.required[name])
        else:
            absent.append(name)
    return Selection(list(columns.values()), constants, absent)


def _find(path: Path, header: Sequence[str], name: str) -> int | None:
    folded = fold(name)
    found = [index for index, title in enumerate(header) if title == name]
    found = found or [index for index, title in enumerate(header) if title and fold(title) == folded]
    if len(found) > 1:
        raise Failure(
            f'{path}: columns {found[0] + 1} and {found[1] + 1} could both be "{name}". Rename one of them.'
        )
    return found[0] if found else None


def _partition_values(path: Path) -> dict[str, str]:
    """Spark and Hive move a column that they partition by into the folder's name: event=click/."""
    pairs = (folder.partition("=") for folder in path.absolute().parent.parts)
    return {unquote(name): unquote(value) for name, _, value in pairs if value and value != _HIVE_NULL}


def _missing(path: Path, header: Sequence[str], name: str, setting: str) -> Failure:
    titles = [title for title in header if title]
    nearest = difflib.get_close_matches(name, titles, 1)
    listed = ", ".join(f"{title[:40]!r}" for title in titles[:12]) + (", ..." if len(titles) > 12 else "")
    return Failure(
        f'{path} has no column "{name}", which is the {setting}. Its columns are {listed}.\n'
        + (f'Did you mean "{nearest[0]}"? ' if nearest else "")
        + "Add the column, or change the job file."
    )
