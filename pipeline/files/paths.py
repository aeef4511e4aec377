"""Which files the arguments name, and what each one's extension says it holds."""

import glob
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pipeline.errors import UsageError

log = logging.getLogger(__name__)

Kind = Literal["jsonl", "json", "csv", "tsv", "parquet", "tfrecord"]

_KINDS: dict[str, Kind] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}
_KNOWN = ".jsonl, .json, .csv, .tsv, .parquet or .tfrecord, with or without .gz"
# Spark and Hive keep their marks and unfinished work under such names, and macOS its resource forks.
_HIDDEN = (".", "_")


def kind_of(path: Path) -> Kind:
    if (kind := _kind(path)) is None:
        raise UsageError(f"{path}: the extension gives the format, so the name must end in {_KNOWN}.")
    return kind


def expand(paths: Iterable[str]) -> list[Path]:
    """The arguments' files in the order given, those of a folder or a glob by name, and each only once."""
    files: dict[Path, Path] = {}
    for argument in paths:
        for path in _files_of(argument):
            files.setdefault(path.resolve(), path)
    return list(files.values())


def _kind(path: Path) -> Kind | None:
    return _KINDS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _files_of(argument: str) -> list[Path]:
    if "://" in argument:
        raise UsageError("Input files must be on a local or mounted disk. Copy them there first.")
    if not argument:
        raise UsageError("A path is empty. Name a file, a folder or a glob.")
    path = Path(os.path.expanduser(argument))  # noqa: PTH111 - Path.expanduser raises for "~$book.csv"
    if path.is_file():
        kind_of(path)
        return [path]
    if path.is_dir():
        found = _below(path)
    elif matches := sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207 - may be absolute
        shown = [match for match in matches if not _is_hidden(match, path)]
        found = [file for match in shown for file in (_below(match) if match.is_dir() else [match])]
    else:
        raise UsageError(f"{argument}: no file or folder has this name or matches it.")
    known = [file for file in found if _kind(file)]
    if not known:
        raise UsageError(f"{argument} holds no file whose name ends in {_KNOWN}.")
    if others := [file for file in dict.fromkeys(found) if not _kind(file)]:
        log.warning("%s: left out %d of no known format, such as %s.", argument, len(others), others[0].name)
    return known


def _is_hidden(match: Path, pattern: Path) -> bool:
    """A part that the pattern spells out is meant."""
    spelled = [part for part in pattern.parts if part.startswith(_HIDDEN)]
    return any(
        part.startswith(_HIDDEN) and part not in spelled and not any(map(Path(part).match, spelled))
        for part in match.parts
    )


def _below(folder: Path) -> list[Path]:
    try:
        children = sorted(child for child in folder.iterdir() if not child.name.startswith(_HIDDEN))
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}.") from None
    return [file for child in children for file in (_below(child) if child.is_dir() else [child])]
