"""`fifojoin backfill`, from the job file to the summary."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

import fifokv
from jobs.backfill.fingerprint import Fingerprint
from jobs.backfill.inputs import FileLog, open_inputs
from jobs.backfill.joining import FileJoin
from jobs.backfill.progress import Bars
from jobs.backfill.publication import Publication
from jobs.backfill.scratch import scratch_folder
from jobs.run.display import summary
from pipeline.errors import Failure, UsageError
from pipeline.files.columns import DecimalMark
from pipeline.job import Job, load_job
from pipeline.join.rows import RowsFailed
from pipeline.model import Formats, Side
from pipeline.output.bucket import open_bucket
from pipeline.output.entry import Entry
from pipeline.output.files import FileDestination
from pipeline.records import formats_for
from pipeline.worker.local import LocalPartition, LocalStore
from pipeline.worker.status import Status

log = logging.getLogger(__name__)


def run_backfill(
    path: Path, features: Sequence[str], actions: Sequence[str], decimal_mark: DecimalMark | None = None
) -> Entry:
    """Returns the commit, which is an earlier run's if that had the same files and settings."""
    job = load_job(path, kafka=False)
    if job.output.path is None:
        raise UsageError(
            f'{path.name}: the output is the topic "{job.output.topic}", and a backfill writes only files.\n'
            "Under [output], replace topic with path: a folder or s3://BUCKET/PREFIX."
        )
    job, logs = open_inputs(job, {"features": features, "actions": actions}, decimal_mark)
    formats = formats_for(job)
    for file_log in logs.values():
        file_log.check_columns()
    try:
        with scratch_folder(job) as folder:
            # A live job may be using the rest of the store, its spool for S3 included.
            job = replace(job, store=replace(job.store, path=folder))
            return _backfill(job, formats, logs, decimal_mark)
    except fifokv.Full as error:
        raise Failure(
            f"{error}\nA backfill stores all of its input until it ends. "
            "Check max_size and path under [store]."
        ) from None
    except (OSError, fifokv.Error, RowsFailed) as error:
        raise Failure(
            f"The backfill cannot go on: {error}\nCheck [output] and [store], then run it again. "
            "No example will be doubled."
        ) from None


def _backfill(
    job: Job, formats: Formats, logs: Mapping[Side, FileLog], decimal_mark: DecimalMark | None
) -> Entry:
    publication = Publication(job, FileDestination(job.output, open_bucket(job)))
    finished = publication.finished()
    with Bars() as bars, closing(Fingerprint(job, logs, decimal_mark)) as inputs:
        if finished:
            bars.begin("comparing files", None)
            publication.repeat(finished, inputs.result())
            log.info("%s already holds this backfill, so nothing was added.", job.output.path)
            return finished
        claim, staging = publication.claim()
        with ExitStack() as on_failure:
            on_failure.callback(staging.discard)
            with _local_partition(job, claim) as local:
                join = FileJoin(job, formats, logs, local, staging)
                join.run(bars)
            read = inputs.result()
            on_failure.pop_all()  # From here on, an entry may name the staged files.
        bars.begin("publishing", None)
        entry = publication.commit(claim, staging, join.position, read)
    for warning in join.warnings():
        log.warning("%s", warning)
    log.info("%s They are in %s.", summary(Status(Counter(join.position.counts))), job.output.path)
    return entry


@contextmanager
def _local_partition(job: Job, claim: Entry) -> Iterator[LocalPartition]:
    store = LocalStore(job, job.store.path / "store", max_bytes=job.store.max_bytes)
    try:
        yield store.open(claim)
    finally:
        with suppress(fifokv.Error, RowsFailed):  # Nothing in it is needed again.
            store.close()
