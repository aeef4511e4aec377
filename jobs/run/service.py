"""Checks a job, then runs its workers with their metrics and progress until they end or are told to."""

import logging
from pathlib import Path

from jobs.route.service import check_router, route_to_the_end
from jobs.route.task import RouterTask
from jobs.run.display import Display, summary
from jobs.run.supervisor import StopSignal, Supervisor, Task
from jobs.run.workers import worker_tasks
from pipeline.errors import UsageError
from pipeline.job import load_job
from pipeline.metrics.server import serve_metrics
from pipeline.metrics.status import Status
from pipeline.worker.plan import make_plan

log = logging.getLogger(__name__)


def run_service(
    path: Path, workers: int, stop_at_end: bool, close_windows: bool, accept_data_loss: bool, router: bool
) -> None:
    if close_windows and not stop_at_end:
        raise UsageError("--close-windows says that the input is complete, so it needs --stop-at-end.")
    supervisor = Supervisor(stop := StopSignal())
    job = load_job(path)
    if router := router and bool(job.actions.source_topic):
        check_router(job)
    plan = make_plan(job, workers, stop_at_end, close_windows, accept_data_loss)
    url = serve_metrics(job, supervisor.status, supervisor.health)
    log.info('Job "%s" has %d partitions. Metrics: %s', job.name, plan.inputs.partitions, url)
    where = job.output.path or f'topic "{job.output.topic}"'
    log.info("Examples and rejects are published to %s within %g s.", where, job.output.roll_ms / 1000)
    with Display(job, supervisor.status):
        routers: dict[str, Task] = {}
        if plan.source_ends:
            plan = route_to_the_end(plan, supervisor, router)
        elif router:
            routers["Router"] = RouterTask(job, accept_data_loss)
        if not stop():
            supervisor.run(worker_tasks(plan) | routers)
    _sum_up(supervisor.status())


def _sum_up(status: Status) -> None:
    log.info("%s", summary(status))
    if ignored := status.counts["actions.ignored"]:
        text = "Ignored %s actions whose type the job does not name. `fifojoin check` lists them."
        log.info(text, f"{ignored:,}")
