"""A temporary store, in which the join can run again on a few keys, apart from the job."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

import fifokv
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.join.rows import RowsFailed
from pipeline.output.entry import Entry, Inputs
from pipeline.worker.local import LocalStore


@contextmanager
def scratch_store(job: Job) -> Iterator[LocalStore]:
    """No checkpoint is ever saved in it, so each `open` starts empty."""
    job = replace(job, store=replace(job.store, index=()))
    with TemporaryDirectory(prefix="fifojoin-") as folder:
        try:
            with closing(LocalStore(job, Path(folder), buffer_bytes=4 * 2**20)) as store:
                yield store
        except (fifokv.Error, RowsFailed) as error:
            raise Failure(f"Cannot work in {folder}: {error}\nSet TMPDIR to a folder with room.") from None


def blank_entry(job: Job, partition: int) -> Entry:
    """Of a partition of which nothing has been read."""
    return Entry(
        job=job.name,
        partition=partition,
        number=0,
        nonce="",
        origin="",
        claim=0,
        owner="",
        state="released",
        time_ms=0,
        inputs=Inputs(1, "", ""),
        settings={},
        sealed_ms=NEVER,
        files=[],
        position=Position.start(),
    )
