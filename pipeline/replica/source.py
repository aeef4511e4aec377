"""The topic that a replica follows, and whether it can stand in for the table's data.

A record's key and value are the table's, and a null value deletes. So any producer can write to it.
"""

import logging
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pipeline.errors import Failure, UsageError
from pipeline.kafka.cluster import Cluster, Topic
from pipeline.kafka.partitioners import murmur2
from pipeline.model import Record

log = logging.getLogger(__name__)

HASHES: Mapping[str, Callable[[bytes], int]] = {"murmur2": murmur2, "crc32": zlib.crc32}
BATCH_OVERHEAD_BYTES = 1024
_SPARE_RETENTION_MS = 3_600_000


@dataclass(frozen=True)
class Source:
    kafka: Mapping[str, Any]
    topic: str
    is_read_only: bool
    partitions: frozenset[int] | None  # None for all
    partitioner: str  # one of HASHES
    key_of: Callable[[Record], bytes] | None = None  # where it is not the message's; raises Unusable
    reads_headers: bool = False


def create_topic(cluster: Cluster, name: str, partitions: int, ttl_ms: int, request_bytes: int) -> None:
    config = {
        "cleanup.policy": "delete",
        "retention.ms": str(ttl_ms + _SPARE_RETENTION_MS),
        "retention.bytes": "-1",
        # A key's time then comes from the broker, and a node with a wrong clock cannot misdate it.
        "message.timestamp.type": "LogAppendTime",
        "max.message.bytes": str(request_bytes + BATCH_OVERHEAD_BYTES),
    }
    cluster.ensure_topic(name, partitions, config)
    log.info('Created topic "%s" with %d partitions.', name, partitions)


def served_partitions(source: Source, topic: Topic) -> list[int]:
    if source.partitions and max(source.partitions) >= topic.partitions:
        raise UsageError(
            f'--partitions names {max(source.partitions)}, and topic "{source.topic}" has only the '
            f"partitions 0 to {topic.partitions - 1}."
        )
    return sorted(source.partitions or range(topic.partitions))


def check_retention(source: Source, config: Mapping[str, str], ttl_ms: int) -> None:
    """A new replica has only what Kafka still has, and a late one must still find each delete."""
    policy, needs = config["cleanup.policy"], []
    if "delete" in policy and 0 <= int(config["retention.ms"]) < ttl_ms:
        needs.append(f"retention.ms={ttl_ms} or more")
    if "delete" in policy and int(config["retention.bytes"]) >= 0:
        needs.append("retention.bytes=-1")
    if "compact" in policy and int(config["delete.retention.ms"]) < ttl_ms:
        needs.append(f"delete.retention.ms={ttl_ms} or more")
    if not needs:
        return
    problem = (
        f'Topic "{source.topic}" may drop records within the TTL of {timedelta(milliseconds=ttl_ms)}, '
        f"so replicas could differ. Give it {' and '.join(needs)}."
    )
    if not source.is_read_only:
        raise Failure(problem)
    log.warning("%s", problem)
