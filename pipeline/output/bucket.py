"""A tree of named files, in a folder or on S3. Names are relative, with slashes."""

import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from typing import Protocol

from pipeline.job import Job

STAGING = "_staging"


class Bucket(Protocol):
    """What a call has done is durable when it returns. A failure is an OSError."""

    root: str
    spool: Path  # the local folder in which staged files are written

    def secure(self, staged: Sequence[str]) -> None:
        """Makes files of the spool durable under `_staging/`."""

    def create(self, name: str, data: bytes) -> bool:
        """Writes a whole file unless one has that name. False if one has."""

    def put(self, name: str, data: bytes) -> None: ...

    def read(self, name: str) -> bytes | None: ...

    def children(self, folder: str) -> list[str]:
        """The names of a folder's files and folders, sorted."""

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        """Moves each file whole. A source that is missing has been moved already."""

    def delete(self, names: Iterable[str]) -> None: ...

    def delete_folder(self, folder: str) -> None: ...


def open_bucket(job: Job) -> Bucket:
    path = job.output.path or ""
    if path.startswith("s3://"):
        from pipeline.output.s3 import S3Bucket

        return S3Bucket(path, job.output.s3, job.store.path / "spool")
    return Folder(Path(path))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync(path.parent)


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.root = str(path)
        self.spool = path / STAGING

    def secure(self, staged: Sequence[str]) -> None:
        for path in [*(self.spool / name for name in staged), self.spool] if staged else ():
            _sync(path)

    def create(self, name: str, data: bytes) -> bool:
        draft = self._draft(name, data)
        try:
            os.link(draft, self._path / name)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        _sync((self._path / name).parent)
        return True

    def put(self, name: str, data: bytes) -> None:
        self._draft(name, data).replace(self._path / name)
        _sync((self._path / name).parent)

    def read(self, name: str) -> bytes | None:
        try:
            return (self._path / name).read_bytes()
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._path / folder))  # noqa: PTH208 - names, not paths
        except FileNotFoundError:
            return []

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        folders = set()
        for source, target in moves:
            folder = (self._path / target).parent
            if (self._path / source).exists():
                _make_folder(folder)
                with suppress(FileNotFoundError):
                    (self._path / source).rename(self._path / target)
            folders.add(folder)  # Also where a writer that died has moved the file and not synced.
        for folder in folders:
            with suppress(FileNotFoundError):
                _sync(folder)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            (self._path / name).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        rmtree(self._path / folder, ignore_errors=True)  # Another worker may be at it too.

    def _draft(self, name: str, data: bytes) -> Path:
        """A durable copy of the data. It is named after its target, so that one left behind can be traced."""
        _make_folder((self._path / name).parent)
        _make_folder(self.spool)
        draft = self.spool / f"{'-'.join(Path(name).with_suffix('').parts[-2:])}-{uuid.uuid4().hex}"
        try:
            draft.write_bytes(data)
            _sync(draft)
        except OSError:
            draft.unlink(missing_ok=True)
            raise
        return draft
