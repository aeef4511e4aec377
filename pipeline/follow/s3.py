"""Downloads published files from S3, one ahead of the reader."""

import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pipeline.output.s3 import S3Bucket

_CHUNK_BYTES = 4 * 2**20


class S3Shelf(S3Bucket):
    poll_s = 1.0  # Each poll is a paid request for each partition.

    def __init__(self, url: str, settings: Mapping[str, Any]) -> None:
        super().__init__(url, settings, Path(tempfile.gettempdir()))
        self._thread = ThreadPoolExecutor(1, "download")
        self._ahead: dict[str, Future[IO[bytes] | None]] = {}

    def size(self, name: str) -> int | None:
        with self._request(), suppress(FileNotFoundError):
            return self._store.head(name)["size"]
        return None

    @contextmanager
    def local(self, name: str, upcoming: str | None) -> Iterator[str | None]:
        started, self._ahead = self._ahead.get(name), {}
        file = started.result() if started else self._download(name)
        if upcoming:
            self._ahead[upcoming] = self._thread.submit(self._download, upcoming)
        if file is None:
            yield None
            return
        with file:
            yield f"/dev/fd/{file.fileno()}"

    def _download(self, name: str) -> IO[bytes] | None:
        """To a file with no name, so that a killed trainer leaves nothing behind."""
        with self._request(), suppress(FileNotFoundError):
            chunks = self._store.get(name).stream(_CHUNK_BYTES)
            file = tempfile.TemporaryFile()  # noqa: SIM115 - `local` closes it
            file.writelines(chunks)
            file.flush()
            return file
        return None
