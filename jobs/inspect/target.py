"""Finds the files that a path stands for, and the output that they belong to."""

import glob
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.follow.output import load_for_reading
from pipeline.follow.shelf import open_shelf
from pipeline.job import Job
from pipeline.output.bucket import Bucket, Folder
from pipeline.output.files import PARSE_SPEC

_EXAMPLES = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")
_DEEPEST_FILE = 4  # examples/date=/hour=/NAME


@dataclass(frozen=True)
class File:
    name: str
    local: Callable[[], AbstractContextManager[str | None]]  # a path, or None if the file has gone


@dataclass
class Target:
    title: str
    job: Job | None = None
    root: Bucket | None = None  # the output that the files are in
    is_all_of_root: bool = False
    examples: list[File] = field(default_factory=list)
    rejects: list[File] = field(default_factory=list)
    is_listed: bool = True  # False where there were too many to list them all


def find_target(paths: Sequence[str], seconds: float) -> Target:
    if any("://" in path for path in paths):
        raise UsageError("For an output on S3, name its job file, which has the endpoint and the keys.")
    deadline = time.monotonic() + seconds
    if len(paths) == 1 and paths[0].endswith(".toml"):
        return _of_job(load_for_reading(paths[0]), deadline)
    target = Target(paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1:,} more")
    found: dict[str, None] = {}
    for path in (match for given in paths for match in _matches(given)):
        if path.is_dir():
            found |= dict.fromkeys(str(path / name) for name in _walk(Folder(path), "", target, deadline))
        elif not path.name.startswith(("_", ".")) and path.name != PARSE_SPEC:
            found[str(path)] = None
        target.root = target.root or _root_of(path)
        if time.monotonic() > deadline and found:
            target.is_listed = False
            break
    for name in found:
        is_reject = name.endswith(".jsonl") and "rejected" in Path(name).parts
        if is_reject or not name.endswith(".jsonl") or len(found) == 1:
            (target.rejects if is_reject else target.examples).append(File(name, partial(nullcontext, name)))
    target.is_all_of_root = bool(target.root) and len(paths) == 1 and (Path(paths[0]) / PARSE_SPEC).is_file()
    return target


def _of_job(job: Job, deadline: float) -> Target:
    if job.output.path is None:
        return Target(f'topic "{job.output.topic}"', job)
    shelf = open_shelf(job)
    target = Target(job.output.path, job, shelf, is_all_of_root=True)
    for name in _walk(shelf, "", target, deadline):
        files = target.examples if name.endswith(_EXAMPLES) else target.rejects
        files.append(File(f"{shelf.root}/{name}", partial(shelf.local, name, None)))
    return target


def _matches(given: str) -> Iterator[Path]:
    pattern = os.path.expanduser(given)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    if Path(pattern).exists():
        yield Path(pattern)
        return
    matches = glob.iglob(pattern, recursive=True)  # noqa: PTH207 - may be absolute
    if (first := next(matches, None)) is None:
        raise UsageError(f"{given}: no file or folder has this name or matches it.")
    for match in map(Path, (name for names in ([first], matches) for name in names)):
        if not {"_staging", "_commits"} & set(match.parts):  # Staged files are not output yet.
            yield match


def _walk(bucket: Bucket, folder: str, target: Target, deadline: float, depth: int = 0) -> Iterator[str]:
    """In a shuffled order, so that a walk which runs out of time has not seen only the oldest folders."""
    names = [name for name in bucket.children(folder) if not name.startswith(("_", "."))]
    random.Random(0).shuffle(names)
    for name in sorted(names, key=lambda name: name == "rejected"):
        path = f"{folder}/{name}".lstrip("/")
        if name.lower().endswith((*_EXAMPLES, ".jsonl")):
            yield path
        elif depth < 4 * _DEEPEST_FILE and _may_be_folder(bucket, path):
            yield from _walk(bucket, path, target, deadline, depth + 1)
            if time.monotonic() > deadline:
                target.is_listed = False
                return


def _may_be_folder(bucket: Bucket, name: str) -> bool:
    return not isinstance(bucket, Folder) or Path(bucket.root, name).is_dir()


def _root_of(path: Path) -> Bucket | None:
    path = path.absolute()
    folders = [path, *path.parents][: _DEEPEST_FILE + 1]
    return next((Folder(folder) for folder in folders if (folder / PARSE_SPEC).is_file()), None)
