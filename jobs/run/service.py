"""Checks a job, then runs its workers with their metrics and progress until they end or are told to."""

import logging
from pathlib import Path

from jobs.run.display import Display, configure_logging, summary
from jobs.run.supervisor import StopSignal, Supervisor
from pipeline.errors import UsageError
from pipeline.job import load_job
from pipeline.metrics import serve_metrics
from pipeline.worker.plan import make_plan

log = logging.getLogger(__name__)


def run_service(
    path: Path, workers: int, stop_at_end: bool, close_windows: bool, accept_data_loss: bool
) -> None:
    if close_windows and not stop_at_end:
        raise UsageError("--close-windows says that the input is complete, so it needs --stop-at-end.")
    stop = StopSignal()
    configure_logging()
    job = load_job(path)
    plan = make_plan(job, workers, stop_at_end, close_windows, accept_data_loss)
    supervisor = Supervisor(plan, stop)
    url = serve_metrics(job, supervisor.status)
    log.info('Job "%s" has %d partitions. Metrics: %s', job.name, plan.inputs.partitions, url)
    where = job.output.path or f'topic "{job.output.topic}"'
    log.info("Examples and rejects are published to %s within %g s.", where, job.output.roll_ms / 1000)
    with Display(job, supervisor.status):
        supervisor.run()
    status = supervisor.status()
    log.info("%s", summary(status))
    if ignored := status.counts["actions.ignored"]:
        log.info(
            "Ignored %s actions whose type the job does not name. `fifojoin check` lists them.",
            f"{ignored:,}",
        )
