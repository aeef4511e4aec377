"""A backfill's own folder in the store. It goes when the backfill ends, or with the next after a kill."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from pipeline.errors import Failure
from pipeline.job import Job

_PREFIX = "backfill-"


@contextmanager
def scratch_folder(job: Job) -> Iterator[Path]:
    """One for each output, so a second backfill into it is refused before it can fence the first."""
    store = job.store.path
    folder = store / f"{_PREFIX}{xxh3_64_hexdigest(os.fsencode(job.output.path or ''))}"
    with ExitStack() as cleanup:
        if not store.exists():
            cleanup.callback(_remove_if_empty, store)
        for left in store.glob(_PREFIX + "[0-9a-f]" * 16):
            with suppress(BlockingIOError, FileNotFoundError), _locked(left):
                shutil.rmtree(left)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            cleanup.enter_context(_locked(folder))
        except BlockingIOError:
            raise Failure(f"Another backfill is writing to {job.output.path}. Let it finish.") from None
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
