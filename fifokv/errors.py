"""The errors that a store raises. Bad arguments raise TypeError or ValueError instead."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLOSED = "The store is closed."


class Error(Exception):
    """The store cannot do what was asked."""


class Damaged(Error):
    """Stored bytes are not what was written."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.problem}. Run `fifokv repair` on the store."


class Full(Error):
    """The disk or the store's size limit has no room for a write."""


class Locked(Error):
    """The store is already open for writing."""


def unknown_version(path: Path, found: object, known: int) -> Error:
    return Error(
        f"{path} has format version {found}, and this fifokv reads version {known}. "
        "Open the store with the release that wrote it."
    )


def disk_full(path: Path) -> Full:
    return Full(f"The disk that holds {path} is full. Free some space.")


def from_os_error(path: Path, error: OSError) -> Error:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(path)
    return Error(f"Cannot use {error.filename or path}: {error.strerror or error}.")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise from_os_error(path, error) from error
