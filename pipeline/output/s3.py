"""A bucket on S3, or on a server that speaks its API and has conditional puts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from fifokv.extras import missing_extra
from pipeline.errors import Failure, UsageError
from pipeline.output.bucket import STAGING

try:
    from obstore import exceptions
    from obstore.store import S3Store
except ImportError as error:
    raise Failure(missing_extra("s3", "Output to S3")) from error

_PART_BYTES = 8 * 2**20


class S3Bucket:
    def __init__(self, url: str, settings: Mapping[str, Any], spool: Path) -> None:
        self.root, self.spool = url.rstrip("/"), spool
        settings = dict(settings)
        client = {
            "allow_http": settings.pop("allow_http", str(settings.get("endpoint")).startswith("http://"))
        }
        client |= settings.pop("client_options", {})
        # The worker retries too, and keeps its other partitions going meanwhile.
        retries = {"max_retries": 3, "retry_timeout": timedelta(seconds=30)}
        try:
            self._store = S3Store.from_url(url, client_options=client, retry_config=retries, **settings)  # type: ignore[arg-type]
        except exceptions.BaseError as error:
            raise UsageError(f"[output.s3] cannot be used: {_summary(error)}") from None
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # How obstore refuses a key of its HTTP client here.
                raise
            raise UsageError("Put the HTTP client's keys under [output.s3.client_options].") from None

    def secure(self, staged: Sequence[str]) -> None:
        for name in staged:
            with self._request():
                self._store.put(
                    f"{STAGING}/{name}", self.spool / name, chunk_size=_PART_BYTES, max_concurrency=2
                )
            (self.spool / name).unlink()

    def create(self, name: str, data: bytes) -> bool:
        with self._request():
            try:
                self._store.put(name, data, mode="create")
            except exceptions.AlreadyExistsError:
                return False
        return True

    def put(self, name: str, data: bytes) -> None:
        with self._request():
            self._store.put(name, data)

    def read(self, name: str) -> bytes | None:
        with self._request(), suppress(FileNotFoundError):
            return bytes(self._store.get(name).bytes())
        return None

    def children(self, folder: str) -> list[str]:
        with self._request():
            listing = self._store.list_with_delimiter(folder)
        paths = [*listing["common_prefixes"], *(found["path"] for found in listing["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths)

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        for source, target in moves:
            if not self._exists(source):
                continue
            try:
                if not self._exists(target):  # A second copy would look like a change to those who watch.
                    with self._request():
                        self._store.copy(source, target)
            except OSError:
                if self._exists(source):  # Otherwise another worker has just moved it.
                    raise
            self.delete([source])

    def delete(self, names: Iterable[str]) -> None:
        if names := list(names):
            with self._request(), suppress(FileNotFoundError):
                self._store.delete(names)

    def delete_folder(self, folder: str) -> None:
        with self._request():
            for page in self._store.list(folder, chunk_size=1000):
                self.delete(found["path"] for found in page)

    def _exists(self, name: str) -> bool:
        with self._request(), suppress(FileNotFoundError):
            return bool(self._store.head(name))
        return False

    @contextmanager
    def _request(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            raise OSError(f"{self.root}: {_summary(error)}") from None


def _summary(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0]
