"""One table's binlog: the threads that write to the topic, apply it, and store how far they have got."""

import logging
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

from confluent_kafka import KafkaException

import fifokv
from fifokv.serve.replies import Refused, Unavailable, quoted
from fifokv.serve.tables import Change, Position
from pipeline.errors import Failure, UsageError
from pipeline.kafka.cluster import Cluster
from pipeline.replica import checkpoint
from pipeline.replica.follower import Follower
from pipeline.replica.source import HASHES, Source, check_retention, create_topic, served_partitions
from pipeline.replica.writer import Writer

log = logging.getLogger(__name__)

_POLL_S = 0.1
_RETRY_S = 1
_CHECKPOINT_S = 1
_WATCH_S = 2
_OWN_WRITE_S = 10


class Replica:
    """Creating one raises OSError if Kafka does not answer. Later, `failure` is what has stopped it."""

    def __init__(self, table: fifokv.Table, source: Source, new_partitions: int, request_bytes: int) -> None:
        self.failure: BaseException | None = None
        self._table, self._source = table, source
        self._cluster = cluster = Cluster(source.kafka)
        ttl_ms, stored = table.ttl // timedelta(milliseconds=1), checkpoint.load(table)
        if not (source.is_read_only or stored or cluster.topic(source.topic)):
            create_topic(cluster, source.topic, new_partitions, ttl_ms, request_bytes)
        if (topic := cluster.topic(source.topic)) is None:
            raise Failure(f'Kafka has no topic "{source.topic}". Check its name and the cluster\'s address.')
        partitions = served_partitions(source, topic)
        self._checkpoint = checkpoint.resume(stored, source.topic, topic, partitions, ttl_ms)
        check_retention(source, config := cluster.topic_config(source.topic), ttl_ms)
        self._hash, self._width = HASHES[source.partitioner], topic.partitions
        self._is_whole = len(partitions) == topic.partitions
        placement = None if self._is_whole else self._partition_of
        self._writer: Writer | None = None
        try:
            if not source.is_read_only:
                self._writer = Writer(source, int(config["max.message.bytes"]), self._partition_of)
            self._follower = Follower(table, source, cluster, self._checkpoint, placement)
        except KafkaException as error:  # Settings that are valid one by one, but not together.
            raise UsageError(f"The settings for Kafka cannot be used: {error.args[0].str()}") from None
        self._save()  # Before any record, so that the table is known to be this topic's.
        self._ends = self._follower.first_ends
        self._problems: dict[object, str] = {}
        self._stopping = threading.Event()
        self._threads = [self._repeat(self._follow, 0), self._repeat(self._save_if_moved, _CHECKPOINT_S)]
        if writer := self._writer:
            self._threads.append(self._repeat(lambda: writer.deliver(_POLL_S), 0))
        self._threads.append(self._repeat(self._watch, _WATCH_S))

    @property
    def is_ready(self) -> bool:
        return self._follower.is_ready

    def check_keys(self, keys: Sequence[bytes]) -> None:
        for key in () if self._is_whole else keys:
            if (partition := self._partition_of(key)) not in self._ends:
                raise Refused(
                    f"WRONGNODE {partition} is the partition of key {quoted(key)}, and this node serves "
                    f"{self._served()} of {self._width}."
                )

    def append(self, changes: Sequence[Change]) -> Position:
        assert self._writer, "a read-only table refuses writes before they get here"
        self.check_keys([key for key, _ in changes])
        return self._writer.append(changes)

    def wait_for(self, position: Position) -> None:
        follower = self._follower

        def has_arrived() -> bool:
            return all(follower.offsets[partition] >= offset for partition, offset in position.items())

        with follower.moved:
            if not follower.moved.wait_for(has_arrived, _OWN_WRITE_S):
                raise Unavailable("TRYAGAIN This replica has not yet applied this connection's own writes.")

    def status(self) -> dict[str, int | str]:
        follower = self._follower
        return {
            "topic": self._source.topic,
            "partitioner": self._source.partitioner,
            "partitions": self._width,
            "serves": self._served(),
            "ready": int(follower.is_ready),
            "lag": sum(max(0, end - follower.offsets[partition]) for partition, end in self._ends.items()),
            "problems": len(self._problems),
            "applied": follower.applied - follower.skipped,
            "skipped": follower.skipped,
        }

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        if self._writer:
            self._writer.close()
        self._follower.close()
        if self.failure is None:
            self._save_if_moved()

    def _partition_of(self, key: bytes) -> int:
        return self._hash(key) % self._width

    def _served(self) -> str:
        return " ".join(map(str, self._ends))

    def _follow(self) -> None:
        try:
            self._follower.step(_POLL_S)
        except fifokv.Full:
            try:
                self._table.flush()
            except fifokv.Full as error:  # The store has stopped writing, which no wait mends.
                raise Failure(str(error)) from None
            raise

    def _save(self) -> None:
        self._checkpoint.save(self._table, dict(self._follower.offsets))

    def _save_if_moved(self) -> None:
        if self._follower.offsets != self._checkpoint.offsets:
            self._save()

    def _watch(self) -> None:
        name = self._source.topic
        if (topic := self._cluster.topic(name)) is None:
            raise OSError(f'Kafka no longer has topic "{name}"')
        self._checkpoint.check(name, topic)
        self._ends = {
            number: end for number, (_, end) in self._cluster.bounds(name, list(self._ends)).items()
        }

    def _repeat(self, task: Callable[[], None], pause_s: float) -> threading.Thread:
        def loop() -> None:
            try:
                while not self._stopping.wait(_RETRY_S if task in self._problems else pause_s):
                    self._attempt(task)
            except BaseException as error:
                self.failure = self.failure or error

        thread = threading.Thread(target=loop, name="replica", daemon=True)
        thread.start()
        return thread

    def _attempt(self, task: Callable[[], None]) -> None:
        """A full disk and a cluster that does not answer may pass, so reads go on meanwhile."""
        try:
            task()
        except (OSError, fifokv.Full) as error:
            if task not in self._problems:
                log.warning(
                    "Table %r is waiting, and its reads may be out of date: %s", self._table.name, error
                )
            self._problems[task] = str(error)
        else:
            if self._problems.pop(task, None):
                log.info("Table %r goes on.", self._table.name)
