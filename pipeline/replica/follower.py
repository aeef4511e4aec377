"""Applies a topic's records to a table, in the order of each partition and with the records' own times."""

import logging
import threading
import time
from collections.abc import Callable

import fifokv
from pipeline.errors import Failure
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.reader import Reader
from pipeline.model import Record, Unusable
from pipeline.replica.checkpoint import START_AFRESH, Checkpoint
from pipeline.replica.source import Source

log = logging.getLogger(__name__)

# A file stays until its newest record expires, so one wrong date must not keep it for years.
_MOST_AHEAD_MS = 3_600_000
_HOPELESS_RECORDS = 1000


class Follower:
    """One thread calls `step`. Others may read `offsets`, and wait on `moved`."""

    def __init__(
        self,
        table: fifokv.Table,
        source: Source,
        cluster: Cluster,
        checkpoint: Checkpoint,
        partition_of: Callable[[bytes], int] | None,
    ) -> None:
        """With `partition_of`, every key must be in the partition that it names."""
        self._table, self._source, self._cluster, self._partition_of = table, source, cluster, partition_of
        self._ttl_ms = checkpoint.ttl_ms
        self.offsets = dict(checkpoint.offsets)  # A killed process keeps every record below these.
        self.moved = threading.Condition()
        self.applied = self.skipped = 0
        self.is_ready = False
        self._why_skipped = ""
        self._reader = Reader(source.kafka, source.topic, source.reads_headers)
        self.first_ends = {partition: self._start(partition) for partition in self.offsets}

    def step(self, wait_s: float) -> None:
        """After fifokv.Full or OSError it can be called again, and has lost nothing."""
        for partition in self.offsets.keys() - self._reader.partitions:
            self._start(partition)
        batches = self._reader.poll(wait_s, prompt=True)
        try:
            for partition, batch in batches.items():
                self._apply(partition, batch.records)
                after = batch.records[-1].offset + 1 if batch.records else 0
                self.offsets[partition] = max(self.offsets[partition], after, batch.end or 0)
                if batch.is_gone:
                    self._reader.stop(partition)
        except fifokv.Full, OSError:
            for partition in batches:
                self._reader.stop(partition)
            raise
        with self.moved:
            self.moved.notify_all()
        if not self.is_ready:
            has_caught_up = all(self.offsets[number] >= end for number, end in self.first_ends.items())
            if has_caught_up or self.skipped >= _HOPELESS_RECORDS:
                self._require_keys()
            self.is_ready = has_caught_up

    def close(self) -> None:
        self._reader.close()

    def _start(self, partition: int) -> int:
        """Reads on from the first record that is both missing and live. Returns the partition's end."""
        topic, offset = self._source.topic, self.offsets[partition]
        low, end = self._cluster.bounds(topic, [partition])[partition]
        where = f'"{topic}" [{partition}]'
        if offset > end:
            raise Failure(
                f"{where} ends at offset {end}, and the store has read to {offset}.\n{START_AFRESH}"
            )
        if 0 < offset < low and any(tag == partition for _, (_, tag) in self._table.scan_stamps()):
            raise Failure(
                f"Kafka has deleted the offsets {offset} to {low - 1} of {where}, which this replica has not "
                f"applied, so its keys may be out of date.\n{START_AFRESH}"
            )
        first_live = self._cluster.offset_at(topic, partition, _now_ms() - self._ttl_ms)
        self.offsets[partition] = max(offset, low, end if first_live is None else first_live)
        self._reader.start(partition, self.offsets[partition])
        return end

    def _apply(self, partition: int, records: list[Record]) -> None:
        last = {key: record for record in records if (key := self._key(partition, record)) is not None}
        now_ms = _now_ms()
        pairs, times_ms = [], []
        for key, record in last.items():
            if record.value is not None:
                pairs.append((key, record.value))
                times_ms.append(min(record.timestamp_ms or now_ms, now_ms + _MOST_AHEAD_MS))
        if pairs:
            self._table.put_many(pairs, times_ms=times_ms, tags=[partition] * len(pairs))
        if len(pairs) < len(last):
            self._table.delete_many([key for key, record in last.items() if record.value is None])
        self.applied += len(records)

    def _key(self, partition: int, record: Record) -> bytes | None:
        source = self._source
        try:
            key = source.key_of(record) if source.key_of else record.key
            if key is None or len(key) > fifokv.MAX_KEY_BYTES:
                raise Unusable("it has no key" if key is None else "its key is too long")
        except Unusable as error:
            self._why_skipped = f'"{source.topic}" [{partition}] offset {record.offset}: {error}'
            if not self.skipped:
                log.warning("Skipping %s. Further such records are only counted.", self._why_skipped)
            self.skipped += 1
            return None
        if self._partition_of and self._partition_of(key) != partition:
            raise Failure(
                f'"{source.topic}" [{partition}] offset {record.offset} has a key that {source.partitioner} '
                "puts in another partition, so clients could not find its node.\n"
                "Name the producers' --partitioner, or leave out --partitions."
            )
        return key

    def _require_keys(self) -> None:
        if self._source.is_read_only and self.skipped and not self._table.stats().files:
            raise Failure(
                f"None of the first {self.skipped:,} records has a key to serve it by. "
                f"{self._why_skipped}.\nWhere the key is a field of the record, name a job file with --job."
            )


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
