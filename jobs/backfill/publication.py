"""A backfill's two entries in the commit log: a claim, and one commit that holds all of its output.

So a backfill that fails or is killed has published nothing, or has committed everything.
The commit names the input by a hash, by which a second run knows that its work is done.
"""

import socket

from msgspec.structs import replace

from jobs.backfill.fingerprint import UNREAD, difference
from jobs.backfill.outcome import Outcome
from pipeline.errors import Failure, UsageError
from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import Fenced
from pipeline.output.entry import Entry, Inputs
from pipeline.output.files import FileDestination
from pipeline.output.periods import Periods
from pipeline.worker.plan import prepare_output


class Publication:
    def __init__(self, job: Job, destination: FileDestination) -> None:
        self._job, self._destination = job, destination
        self._log = CommitLog(job, UNREAD, destination, 0, socket.gethostname())
        self._periods = Periods(job.output.partition_by)

    def finished(self) -> Entry | None:
        """The commit of an earlier backfill. Raises UsageError if the output is a Kafka job's."""
        entries = map(self._destination.latest, self._destination.partitions())
        entry = next(filter(None, entries), None)
        if entry and not entry.inputs.are_files:
            raise UsageError(
                f'{self._job.path.name}: {self._job.output.path} is the output of "{entry.job}", which reads '
                "Kafka, and a backfill could add examples that it has or will write.\n"
                "Give the backfill its own `path` under [output]. A trainer can read both."
            )
        return entry if entry and entry.state == "complete" else None

    def repeat(self, entry: Entry, inputs: Inputs) -> None:
        """Finishes publishing the earlier backfill if this one is the same. Raises UsageError if not."""
        if (what := difference(entry.inputs, inputs)) is None:
            self._log.complete(entry)
            return
        raise UsageError(
            f"{self._job.path.name}: {self._job.output.path} holds a finished backfill of {what}, "
            "and adding to it could double examples.\n"
            "Set another `path` under [output], or delete that output to replace it."
        )

    def claim(self) -> Entry:
        self._log.latest()  # Before the parse spec, which may be another job's.
        prepare_output(self._job, self._destination, 1)
        return self._log.claim(Position.start)

    def discard(self, claim: Entry) -> None:
        """Removes what any worker has staged under this claim."""
        for path in self._destination.bucket.spool.glob(f"{claim.partition:05}-{claim.claim:012}-*"):
            path.unlink(missing_ok=True)

    def commit(self, claim: Entry, outcome: Outcome, inputs: Inputs) -> Entry:
        position, periods = outcome.position.snapshot(self._job.join.early_ms), self._periods
        newest_ms = max(position.features.newest_ms, position.actions.newest_ms)
        sealed_ms = periods.start_of(newest_ms) + periods.length_ms if periods.length_ms else NEVER
        files = sorted(outcome.files, key=lambda file: file.path)  # by time, as a trainer takes them
        entry = replace(self._log.next_entry(claim, position, sealed_ms, files, "complete"), inputs=inputs)
        try:
            self._log.commit(entry, claim, None)
        except Fenced:
            self.discard(claim)
            raise Failure(
                f"Another backfill into {self._job.output.path} began meanwhile, and has taken over.\n"
                "Let it finish. This one has published nothing."
            ) from None
        return entry
