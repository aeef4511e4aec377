"""Finds the other records of the rejected ones' keys, and the keys that must be left alone."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from jobs.evidence.commits import Entries
from jobs.evidence.logs import Logs
from jobs.evidence.published import Published
from jobs.rejects.originals import Original, Originals, identify
from jobs.rejects.verdicts import Verdict
from pipeline.job import Job
from pipeline.kafka.inputs import Topics
from pipeline.kafka.partitioners import PARTITIONERS
from pipeline.model import Formats, Record, Side, Unusable
from pipeline.routing.envelope import Origin, is_heartbeat, open_envelope


class Context:
    def __init__(
        self, job: Job, formats: Formats, entries: Entries, logs: Logs, published: Published
    ) -> None:
        self._job, self._formats, self._entries, self._logs = job, formats, entries, logs
        self._topics, self._published = Topics(job, formats, logs.cluster), published
        # No record further than this from another can change what becomes of it.
        self._reach_ms = job.store.ttl_ms + job.join.early_ms
        self._held: dict[tuple[int, bytes], list[tuple[int, int]]] = defaultdict(list)  # times and offsets
        self._origins: set[tuple[int, int]] = set()  # of routed actions, which a router may send twice
        self._whole_from_ms: dict[int, tuple[int, int]] = {}  # by partition: of the actions and the output
        self.spans: dict[bytes, tuple[int, int]] = {}  # by key: the times that matter
        self.starts_ms: dict[int, int] = {}  # the same, by partition
        self.barred: dict[bytes, Verdict] = {}

    def choose(self, originals: Originals) -> None:
        for original in originals.of("features"):
            if not original.is_replayed:
                self._judge(original.partition, original.key, original.time_ms)
                self._add(original, {original.partition})
            if original.holds_key:
                self._held[original.partition, original.key].append(
                    (original.time_ms, original.record.offset)
                )
        # Without corrections, a late action changes nothing, so its request need not be found.
        can_count = self._job.join.emit == "on_action" or self._job.join.correct_until_ms is not None
        for original in originals.of("actions"):
            partitions = {original.partition}
            if isinstance(origin := open_envelope(original.record), Origin):
                self._origins.add(origin[:2])
                # A router sends an action that it cannot read to any partition.
                count = self._entries[original.partition].inputs.partitions
                partitions |= {hashed(original.key) % count for hashed in PARTITIONERS.values()}
            if not original.is_replayed and (can_count or not original.is_late or original.key in self.spans):
                # Its request may be the duplicate of one that is a TTL older.
                self._add(original, partitions & self._entries.keys(), self._job.store.ttl_ms)

    def records(self, side: Side, originals: Originals) -> Iterator[Record]:
        """Those that the job or an earlier replay took. `barred` is whole once the features are read."""
        for partition, start_ms in sorted(self.starts_ms.items()):
            end, rejected = (
                self._entries[partition].position.of(side).offset,
                originals.offsets[side, partition],
            )
            for record in self._logs.since(self._topics.names[side], partition, start_ms, end):
                with suppress(Unusable):
                    if record.offset not in rejected and self._is_wanted(side, partition, record):
                        yield record
        yield from (o.record for o in originals.of(side) if o.is_replayed and o.key in self.spans)

    def _is_wanted(self, side: Side, partition: int, record: Record) -> bool:
        if is_heartbeat(record) or (identity := identify(self._formats, side, record)) is None:
            return False
        key, time_ms = identity
        if not ((span := self.spans.get(key)) and span[0] <= time_ms <= span[1]):
            return False
        if side == "features":
            ttl_ms, holders = self._job.store.ttl_ms, self._held.get((partition, key), ())
            if any(offset < record.offset and abs(time_ms - ms) <= ttl_ms for ms, offset in holders):
                return False
            self._judge(partition, key, time_ms)
        elif isinstance(origin := open_envelope(record), Origin):
            if origin[:2] in self._origins:
                return False
            self._origins.add(origin[:2])
        return True

    def _add(self, original: Original, partitions: set[int], lead_ms: int = 0) -> None:
        if original.key in self.barred:
            return
        start_ms, end_ms = original.time_ms - self._reach_ms - lead_ms, original.time_ms + self._reach_ms
        first_ms, last_ms = self.spans.get(original.key, (start_ms, end_ms))
        self.spans[original.key] = min(first_ms, start_ms), max(last_ms, end_ms)
        for partition in partitions:
            self.starts_ms[partition] = min(start_ms, self.starts_ms.get(partition, start_ms))

    def _judge(self, partition: int, key: bytes, time_ms: int) -> None:
        """The job writes nothing more for a request behind its horizon, so the two can never race."""
        entry = self._entries[partition]
        if partition not in self._whole_from_ms:
            actions_ms = entry.position.actions_from_ms
            if low := self._logs.bounds(self._topics.names["actions"])[partition][0]:
                actions_ms = max(actions_ms, self._topics.first_action_ms(partition, low))
            self._whole_from_ms[partition] = actions_ms, self._published.whole_from_ms(partition)
        actions_ms, output_ms = self._whole_from_ms[partition]
        if time_ms >= entry.position.horizon_ms and entry.state != "complete":
            self.barred[key] = "not_yet"
        elif time_ms - self._job.join.early_ms < actions_ms:
            self.barred[key] = "actions_deleted"
        elif time_ms - self._reach_ms < output_ms:
            self.barred[key] = "output_deleted"
