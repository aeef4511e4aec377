"""Routing as a service of its own, and as the first step of a run that stops at the end."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from jobs.faust_app import require_faust
from jobs.faust_app.settings import aiokafka_settings
from jobs.route.task import RouterTask
from jobs.run.supervisor import StopSignal, Supervisor
from pipeline.errors import UsageError
from pipeline.job import Job, Metrics, load_job
from pipeline.job.units import listen_address
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.inputs import Topics
from pipeline.metrics.server import serve_metrics
from pipeline.records import formats_for
from pipeline.routing.topic import router_group
from pipeline.worker.plan import Plan, prepare_inputs, reaching_kafka

log = logging.getLogger(__name__)

_ASK_S = 0.2


def check_router(job: Job) -> None:
    require_faust("route = true")
    aiokafka_settings(job.kafka)


def run_router(path: Path, listen: str | None, accept_data_loss: bool) -> None:
    supervisor, job = Supervisor(StopSignal()), load_job(path)
    if not job.actions.source_topic:
        raise UsageError(f"{path}: this job does not route its actions. Set route = true under [actions].")
    if listen:
        job = msgspec.structs.replace(job, metrics=_address(listen))
    check_router(job)
    with reaching_kafka():
        prepare_inputs(job, Topics(job, formats_for(job)))
    url = serve_metrics(job, supervisor.status, supervisor.health)
    log.info('Routing "%s" to "%s". Metrics: %s', job.actions.source_topic, job.actions.topic, url)
    supervisor.run({"Router": RouterTask(job, accept_data_loss)}, apart=True)
    log.info("Routed %s actions.", f"{supervisor.status().counts['routed']:,}")


def route_to_the_end(plan: Plan, supervisor: Supervisor, with_router: bool) -> Plan:
    """Waits until the actions present at the start are routed. Returns the plan for joining them."""
    assert plan.ends, "only a run that stops has an end"
    job, cluster = plan.job, Cluster(plan.job.kafka)
    task = RouterTask(job, plan.accept_data_loss, stop_at_end=True, close_windows=plan.close_windows)
    if not with_router:
        log.info("Waiting for `fifojoin route` to reach the end of the actions.")
    supervisor.run({"Router": task} if with_router else {}, apart=True, until=_has_routed(plan, cluster))
    with reaching_kafka():
        bounds = cluster.bounds(job.actions.topic, range(plan.inputs.partitions))
    return replace(plan, ends={**plan.ends, "actions": {p: end for p, (_, end) in bounds.items()}})


def _has_routed(plan: Plan, cluster: Cluster) -> Callable[[], bool]:
    """By the group's offsets, as other machines may have some of the partitions."""
    topic, ask_s = plan.job.unrouted.actions.topic, 0.0

    def has_routed() -> bool:
        nonlocal ask_s
        if time.monotonic() >= ask_s:
            ask_s = time.monotonic() + _ASK_S
            with suppress(OSError):
                committed = cluster.committed(router_group(plan.job), topic, list(plan.source_ends))
                return all(committed[partition] >= end for partition, end in plan.source_ends.items())
        return False

    return has_routed


def _address(listen: str) -> Metrics:
    try:
        return listen_address(listen)
    except ValueError as error:
        raise UsageError(f"--listen {listen} is not valid. {error}") from None
