"""The routed topic and the consumer group of the routers that fill it."""

from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.inputs import Topics

# A routed action has one header more, and its batch has a header of its own.
ENVELOPE_BYTES = 4096


def router_group(job: Job) -> str:
    return f"{job.name}.router"


def ensure_routed_topic(job: Job, topics: Topics, partitions: int) -> None:
    """Creates it unless it exists. It keeps actions as long as their own topic does."""
    cluster, logs = topics.cluster, topics.unrouted()
    source = logs.names["actions"]
    if not cluster.topic(job.actions.topic):
        inherited = cluster.topic_config(source)
        config = {
            "cleanup.policy": "delete",
            "message.timestamp.type": "CreateTime",
            "retention.ms": inherited["retention.ms"],
            "max.message.bytes": str(min(int(inherited["max.message.bytes"]) + ENVELOPE_BYTES, 2**31 - 1)),
        }
        cluster.ensure_topic(job.actions.topic, partitions, config)
    committed = cluster.committed(router_group(job), source, range(logs.require("actions").partitions))
    if max(committed.values()) >= 0 and is_unwritten(job, cluster, partitions):
        cluster.delete_group(router_group(job))  # Its offsets speak of a routed topic that was deleted.


def is_unwritten(job: Job, cluster: Cluster, partitions: int) -> bool:
    return not any(cluster.high_watermarks(job.actions.topic, range(partitions)).values())
