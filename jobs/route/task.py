"""The router as a process that the supervisor runs."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.kafka.inputs import Topics
from pipeline.kafka.partitioners import PARTITIONERS, Partitioner
from pipeline.metrics.status import Problems, Status
from pipeline.model import Formats
from pipeline.records import formats_for
from pipeline.routing.detection import partitioners_that_fit
from pipeline.routing.router import Router
from pipeline.routing.topic import router_group

log = logging.getLogger(__name__)

_RETRY_S = 1.0


@dataclass(frozen=True)
class RouterTask:
    job: Job
    accept_data_loss: bool = False
    stop_at_end: bool = False
    close_windows: bool = False

    def __call__(self, should_stop: Callable[[], bool], report: Callable[[Status], None]) -> None:
        from jobs.faust_app.app import run_app

        job = self.job
        if not (router := self._await_router(should_stop, report)):
            return

        def report_and_ask() -> bool:
            report(Status(Counter(routed=router.routed), Counter(ready=1)))
            return should_stop()

        try:
            run_app(job.kafka, router_group(job), job.unrouted.actions.topic, router, report_and_ask)
        except OSError as error:
            if not should_stop():
                log.warning("%s", error)
                sys.exit(1)  # Faust cannot be started twice in one process.

    def _await_router(
        self, should_stop: Callable[[], bool], report: Callable[[Status], None]
    ) -> Router | None:
        formats, problems = formats_for(self.job), Problems()
        topics = Topics(self.job, formats)
        while not should_stop():
            try:
                if partitioner := self._partitioner(formats, topics):
                    return Router(self.job, formats, partitioner, should_stop, self.accept_data_loss)
                problems.note("routing", "Waiting for features, to see how they are partitioned.", 5)
            except OSError as error:
                problems.note("kafka", f"Waiting for {error}", 30)
            status = problems.status()
            status.gauges["ready"] = 1  # The features may be waiting for this job to be ready.
            report(status)
            time.sleep(_RETRY_S)
        return None

    def _partitioner(self, formats: Formats, topics: Topics) -> Partitioner | None:
        names = partitioners_that_fit(self.job, formats, topics)
        if len(names) == 1 or self.close_windows:  # Then there will be no other features.
            log.info("Routing the actions with %s.", names[0])
            return PARTITIONERS[names[0]]
        if self.stop_at_end:
            raise Failure(
                f'Topic "{self.job.features.topic}" has too few records to show how it is partitioned, '
                "so the actions cannot be routed yet.\nRun again once it has more."
            )
        return None
