"""Checks what the monitor needs, and runs it."""

import logging

from jobs.faust_app.settings import aiokafka_settings
from jobs.monitor.task import MonitorTask
from jobs.run.supervisor import StopSignal, Supervisor
from pipeline.job import Job, Monitor
from pipeline.kafka.cluster import Cluster
from pipeline.quality.publisher import prepare_topic
from pipeline.worker.plan import reaching_kafka

log = logging.getLogger(__name__)


def run_monitor(job: Job, monitor: Monitor, stop_at_end: bool) -> None:
    supervisor, cluster = Supervisor(StopSignal()), Cluster(job.kafka)
    aiokafka_settings(job.kafka)
    with reaching_kafka():
        prepare_topic(job, cluster)
        _, end = cluster.bounds(monitor.topic, [0])[0]
    log.info('Adding the summaries of "%s" to %s.', monitor.topic, monitor.path)
    supervisor.run({"Monitor": MonitorTask(job, monitor, end if stop_at_end else None)}, apart=True)
    counts = supervisor.status().counts
    log.info("Added %d summaries, and skipped %d repeats.", counts["added"], counts["repeated"])
