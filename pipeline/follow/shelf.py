"""Published files, made ready for a reader that takes only local paths."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from pipeline.job import Job
from pipeline.output.bucket import Bucket, Folder


class Shelf(Bucket, Protocol):
    poll_s: float  # how long to wait before asking for new commits again

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def local(self, name: str, upcoming: str | None) -> AbstractContextManager[str | None]:
        """A path with the file's bytes, or None if it is gone. `upcoming` is likely to be wanted next."""


def open_shelf(job: Job) -> Shelf:
    path = job.output.path or ""
    if path.startswith("s3://"):
        from pipeline.follow.s3 import S3Shelf

        return S3Shelf(path, job.output.s3)
    return _FolderShelf(Path(path))


class _FolderShelf(Folder):
    poll_s = 0.2

    def size(self, name: str) -> int | None:
        with suppress(FileNotFoundError):
            return Path(self.root, name).stat().st_size
        return None

    @contextmanager
    def local(self, name: str, upcoming: str | None) -> Iterator[str | None]:
        yield None if self.size(name) is None else f"{self.root}/{name}"
