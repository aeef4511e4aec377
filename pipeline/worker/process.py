"""A worker from start to stop. It opens its store again whenever that fails."""

import logging
import shutil
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

import fifokv
from pipeline.errors import Failure
from pipeline.join.rows import RowsDamaged, RowsFailed
from pipeline.kafka.cluster import EMBEDDED
from pipeline.kafka.group import Group
from pipeline.kafka.inputs import Topics
from pipeline.metrics.status import Problems, Status, combined
from pipeline.metrics.tallies import TALLIES
from pipeline.model import Side
from pipeline.output.destination import open_destination
from pipeline.quality.publisher import Sender, with_summaries
from pipeline.records import formats_for
from pipeline.worker.gaps import GapWatch
from pipeline.worker.holdings import Holdings
from pipeline.worker.local import LocalStore
from pipeline.worker.loop import Loop
from pipeline.worker.partition import Shared
from pipeline.worker.plan import Plan, prepare_output
from pipeline.worker.probe import Probe
from pipeline.worker.room import Room
from pipeline.worker.tuning import tune_process

log = logging.getLogger(__name__)

_COMMIT_THREADS = 8
_REOPEN_S = 2.0


def worker_folder(plan: Plan, index: int) -> Path:
    return plan.job.store.path / f"worker-{index}"


def _member_id(folder: Path) -> str:
    """Kept with the store, as a container's host name changes. A store that was lost gets its id back."""
    path, host = folder / "member", socket.gethostname()
    with suppress(FileNotFoundError):
        if member_id := path.read_text().strip():
            return member_id
    member_id = f"{host[:64]}-{xxh3_64_hexdigest(bytes(folder))[:8]}"
    path.write_text(f"{member_id}\n")
    return member_id


class Worker:
    def __init__(
        self, plan: Plan, index: int, should_stop: Callable[[], bool], report: Callable[[Status], None]
    ) -> None:
        self._plan, self._should_stop, self._send = plan, should_stop, report
        self._folder = worker_folder(plan, index)
        self._past = Status()
        self._problems = Problems()
        self._has_opened = False

    def run(self) -> None:
        """Returns once told to stop, or at the end of the plan. Raises Failure if the job cannot go on."""
        tune_process()
        while not self._should_stop():
            try:
                return self._run_with_store()
            except RowsDamaged as error:
                log.error("Refilling %s from Kafka, because it is damaged: %s", self._folder, error)
                shutil.rmtree(self._folder / "rows")
            except (fifokv.Error, RowsFailed, OSError) as error:
                if not self._has_opened and not isinstance(error, fifokv.Full):
                    raise Failure(f"Cannot start the worker of {self._folder}: {error}") from None
                text = f"The worker waits, and will go on from its last commits: {error}"
                self._problems.note("store", text, 2 * _REOPEN_S)
                self._report(Status())
                time.sleep(_REOPEN_S)
        return None

    def _run_with_store(self) -> None:
        plan, job = self._plan, self._plan.job
        formats = formats_for(job)
        topics = Topics(job, formats)

        def source(side: Side, partition: int, offset: int) -> dict[str, object]:
            return {"topic": topics.names[side], "partition": partition, "offset": offset}

        with ExitStack() as cleanup:
            # First, as its lock is what keeps a second process from taking this one's place in the group.
            options = Room(job, plan.workers).store_options(plan.inputs.partitions)
            store = cleanup.enter_context(closing(LocalStore(job, self._folder, **options)))
            group = cleanup.enter_context(
                closing(Group(job.kafka, job.name, job.features.topic, _member_id(self._folder)))
            )
            if not plan.inputs.features_id.startswith(EMBEDDED):  # The demo's broker describes no groups.
                cleanup.enter_context(closing(GapWatch(job, topics.cluster, group)))
            destination = cleanup.enter_context(closing(open_destination(job)))
            prepare_output(job, destination, plan.inputs.partitions)
            if job.monitor:
                destination = with_summaries(destination, Sender(job).send)
            executor = cleanup.enter_context(ThreadPoolExecutor(_COMMIT_THREADS, "commit"))
            shared = Shared(job, formats, store, executor, source)
            probe = cleanup.enter_context(closing(Probe(job, topics, plan.inputs)))
            holdings = Holdings(plan, shared, topics, destination, group)
            cleanup.callback(self._abandon, holdings)
            self._has_opened = True
            loop = Loop(plan, shared, topics, group, probe, holdings)
            loop.run(self._should_stop, self._report)
            holdings.release_all()
            self._report(loop.status())

    def _report(self, status: Status) -> None:
        self._send(combined([self._past, Status(TALLIES), self._problems.status(), status]))

    def _abandon(self, holdings: Holdings) -> None:
        for partition in list(holdings.partitions.values()):
            holdings.drop(partition)
        holdings.intake.close()
        self._past.counts += holdings.past_counts + holdings.problems.status().counts
