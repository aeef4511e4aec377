"""Output to a Kafka topic. One transaction holds a commit's examples, its rejects and its entry.

    TOPIC            the examples
    TOPIC.rejected   the rejects
    TOPIC.commits    compacted; partition N holds input partition N's entries, and partition 0 the parse spec

An entry is cut into parts that each fit a message, under the keys `entry/0`, `entry/1` and so on, with
part 0 last and the number of parts in its header. Other keys are ignored. Kafka fences by the
partition's transactional id.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException, Producer

from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.kafka.cluster import Cluster, client_settings
from pipeline.kafka.sampler import Sampler
from pipeline.model import Pieces, Record, Unusable
from pipeline.output.destination import Fenced, Staging
from pipeline.output.entry import Entry, File, decode_entry, encode_entry

_PARSE_SPEC_KEY = b"parse_spec"
_MARKER_KEY = b"marker"  # of a message that is written only for its transaction's marker
_TIMEOUT_S = 30
_OVERHEAD_BYTES = 1024  # of a batch with one message, generously
_STAGED_BYTES = 32 * 2**20  # for all of a worker's partitions
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}


class TopicStaging:
    def __init__(self, max_example_bytes: int, full_bytes: int) -> None:
        self._max_example_bytes, self._full_bytes = max_example_bytes, full_bytes
        self.examples: list[bytes] = []
        self.rejects: list[bytes] = []
        self.size_bytes = 0

    @property
    def is_full(self) -> bool:
        return self.size_bytes >= self._full_bytes

    def add_examples(self, time_ms: int, examples: Sequence[Pieces]) -> None:
        joined = [b"".join(example) for example in examples]
        if (largest := max(map(len, joined), default=0)) > self._max_example_bytes:
            limit = self._max_example_bytes
            raise Unusable(
                f"its example has {largest} bytes, and the output topic takes {limit}", "too_large"
            )
        self.examples += joined
        self.size_bytes += sum(map(len, joined))

    def add_reject(self, time_ms: int, line: bytes) -> None:
        self.rejects.append(line)
        self.size_bytes += len(line)

    def seal(self) -> list[File]:
        return []

    def discard(self) -> None:
        """It is only in memory."""


class TopicDestination:
    def __init__(self, job: Job) -> None:
        self._job, self._examples = job, job.output.topic or ""
        self._rejects, self._commits = f"{self._examples}.rejected", f"{self._examples}.commits"
        self._cluster = Cluster(job.kafka)
        self._sampler = Sampler(job.kafka)
        self._sampling = threading.Lock()
        self._producers: dict[int, Producer] = {}
        self._limits: dict[str, int] = {}
        self._widths: dict[str, int] = {}
        self._seen: dict[int, tuple[int, Entry]] = {}  # by partition: the offset after the last entry read
        self.max_reject_bytes: int | None = None

    def prepare(self, partitions: int, parse_spec: bytes) -> None:
        compacted = {"cleanup.policy": "compact", "segment.bytes": str(16 * 2**20)}
        inherited = {"max.message.bytes": str(self._cluster.max_message_bytes(self._job.features.topic))}
        for topic, config in (
            (self._examples, inherited),
            (self._rejects, inherited),
            (self._commits, compacted),
        ):
            self._widths[topic] = self._cluster.ensure_topic(topic, partitions, config)
            self._limits[topic] = self._cluster.max_message_bytes(topic) - _OVERHEAD_BYTES
        if self._widths[self._commits] < partitions:
            raise Failure(
                f'Topic "{self._commits}" has {self._widths[self._commits]} partitions and the input has '
                f"{partitions}, so it is not this job's commit log.\nChoose another `topic` under [output]."
            )
        self.max_reject_bytes = self._limits[self._rejects]
        if self.parse_spec() != parse_spec:
            producer = Producer(client_settings(self._job.kafka))
            producer.produce(self._commits, parse_spec, _PARSE_SPEC_KEY, 0)
            if producer.flush(_TIMEOUT_S):
                raise OSError(f'Kafka did not take the parse spec for "{self._commits}"')

    def parse_spec(self) -> bytes | None:
        return next((r.value for r in self._backwards(0, 0) if r.key == _PARSE_SPEC_KEY), None)

    def latest(self, partition: int) -> Entry | None:
        if not self._widths and self._cluster.topic(self._commits) is None:
            return None
        start, entry = self._seen.get(partition, (0, None))
        parts: list[bytes] = []
        count = end = 0
        for record in self._backwards(partition, start):
            if record.key != b"entry/%d" % len(parts):
                continue
            if not parts:
                count, end = int(dict(record.headers or ())["parts"] or 0), record.offset + 1
            parts.append(record.value or b"")
            if len(parts) == count:
                entry = decode_entry(b"".join(parts), f'The last entry of "{self._commits}" [{partition}]')
                self._seen[partition] = (end, entry)
                return entry
        if parts:  # Compaction has removed parts of it, so a newer entry has come since we looked.
            return self.latest(partition)
        return entry

    def take_over(self, partition: int) -> None:
        producer = self._fence(partition)
        if not self._hangs(partition):
            return
        # Kafka 4.3 and 4.4 skip a commit's markers where a partition has no leader (KAFKA-20734). Its entry
        # is then hidden until our next marker, and going on from the one before would write it twice.
        with _translated():
            producer.begin_transaction()
            producer.produce(self._commits, b"", _MARKER_KEY, partition)
            producer.commit_transaction(_TIMEOUT_S)
        self._fence(partition)
        if self._hangs(partition):
            raise OSError(
                f'"{self._commits}" [{partition}] has an open transaction of another producer. '
                "If it stays, find it with `kafka-transactions.sh find-hanging`."
            )

    def stage(self, previous: Entry) -> Staging:
        return TopicStaging(self._limits[self._examples], _STAGED_BYTES // max(len(self._producers), 4))

    def append(self, entry: Entry, staging: Staging | None) -> None:
        producer, partition = self._producers[entry.partition], entry.partition
        data, size = encode_entry(entry), self._limits[self._commits]
        parts = [data[start : start + size] for start in range(0, len(data), size)]
        with _translated():
            producer.begin_transaction()
            if isinstance(staging, TopicStaging):
                for topic, values in ((self._examples, staging.examples), (self._rejects, staging.rejects)):
                    for value in values:
                        producer.produce(topic, value, partition=partition % self._widths[topic])
            for index, part in reversed(list(enumerate(parts))):
                producer.produce(
                    self._commits, part, b"entry/%d" % index, partition, headers={"parts": str(len(parts))}
                )
            producer.commit_transaction(_TIMEOUT_S)

    def publish(self, entry: Entry) -> None:
        """The transaction has done it."""

    def tidy(self, entry: Entry, previous: Entry | None) -> None:
        """Kafka compacts the entries."""

    def release(self, partition: int) -> None:
        self._producers.pop(partition, None)

    def close(self) -> None:
        self._producers.clear()
        self._sampler.close()

    def _hangs(self, partition: int) -> bool:
        end = self._cluster.high_watermarks(self._commits, [partition])[partition]
        return self._cluster.bounds(self._commits, [partition])[partition][1] < end

    def _fence(self, partition: int) -> Producer:
        """Returns once Kafka has ended the transactions of every former producer."""
        settings = {
            "transactional.id": f"fifojoin-{self._examples}-{partition}",
            "transaction.timeout.ms": _TIMEOUT_S * 1000,
            "message.max.bytes": max(self._limits.values()) + _OVERHEAD_BYTES,
            "batch.size": min(10**6, *self._limits.values()),
            "queue.buffering.max.messages": 0,  # Staging is what bounds a transaction.
            "linger.ms": 2,
        }
        if self._job.output.compression == "gzip":
            settings["compression.type"] = "gzip"
        producer = self._producers[partition] = Producer(client_settings(self._job.kafka, fixed=settings))
        with _translated():
            producer.init_transactions(_TIMEOUT_S)
        return producer

    def _backwards(self, partition: int, start: int) -> Iterator[Record]:
        """The committed messages of the commit log from its end back to `start`, in growing steps."""
        low, end = self._cluster.bounds(self._commits, [partition])[partition]
        step = 4
        while end > (first := max(low, start)):
            begin = max(first, end - step)
            with self._sampling:
                records = list(self._sampler.read(self._commits, partition, begin, end))
            yield from reversed(records)
            end, step = begin, min(step * 4, 4096)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() in _FENCED:
            raise Fenced from failure
        raise OSError(f"Kafka transaction: {error.str()}") from failure
