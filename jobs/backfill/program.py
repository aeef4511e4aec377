"""`fifojoin backfill`, from the job file to the summary."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from jobs.backfill.fingerprint import Fingerprint
from jobs.backfill.inputs import FileLog, open_inputs
from jobs.backfill.joining import Share
from jobs.backfill.progress import Bars
from jobs.backfill.publication import Publication
from jobs.backfill.scratch import scratch_folder
from jobs.backfill.workers import explained, join_shares
from jobs.run.display import summary
from pipeline.errors import UsageError
from pipeline.files.columns import DecimalMark
from pipeline.job import Job, load_job
from pipeline.metrics.status import Status
from pipeline.model import Formats, Side
from pipeline.output.bucket import open_bucket
from pipeline.output.entry import Entry
from pipeline.output.files import FileDestination
from pipeline.records import formats_for

log = logging.getLogger(__name__)


def run_backfill(
    path: Path,
    features: Sequence[str],
    actions: Sequence[str],
    decimal_mark: DecimalMark | None = None,
    workers: int = 1,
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
    with explained(), scratch_folder(job) as folder, closing(Fingerprint(job, logs, decimal_mark)) as inputs:
        # A live job may be using the rest of the store, its spool for S3 included.
        job = replace(job, store=replace(job.store, path=folder, index=()))
        return _backfill(job, formats, logs, inputs, workers)


def _backfill(
    job: Job, formats: Formats, logs: Mapping[Side, FileLog], inputs: Fingerprint, workers: int
) -> Entry:
    publication = Publication(job, FileDestination(job.output, open_bucket(job)))
    with Bars() as bars:
        if finished := publication.finished():
            bars.begin("comparing files", None)
            publication.repeat(finished, inputs.result())
            log.info("%s already holds this backfill, so nothing was added.", job.output.path)
            return finished
        claim = publication.claim()
        with ExitStack() as on_failure:
            on_failure.callback(publication.discard, claim)
            shares = [Share(job, logs, claim, workers, index) for index in range(workers)]
            outcome, read = join_shares(shares, formats, bars), inputs.result()
            on_failure.pop_all()  # From here on, an entry may name the staged files.
        bars.begin("publishing", None)
        entry = publication.commit(claim, outcome, read)
    for warning in outcome.warnings(logs):
        log.warning("%s", warning)
    log.info("%s They are in %s.", summary(Status(Counter(outcome.position.counts))), job.output.path)
    return entry
