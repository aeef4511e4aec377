"""Looks in a job's output for what it really wrote about one key."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from math import inf

from jobs.evidence.budget import Budget
from jobs.evidence.commits import Entries, count_rejects
from jobs.evidence.outcomes import Outcome, Reject, outcomes_of, read_rejects
from jobs.evidence.published import open_published
from jobs.evidence.times import now_ms
from jobs.explain.matching import Found
from pipeline.job import Job
from pipeline.model import Side
from pipeline.records.identity import MAX_AHEAD_MS

_SPARE_BYTES = 16 * 2**20
_DAY_MS = 86_400_000

Sighting = tuple[Outcome, str]  # with its place


class Traces:
    def __init__(self, job: Job, entries: Entries, key: bytes, seconds: float) -> None:
        self._job, self._entries, self._key, self._seconds = job, entries, key, seconds
        self._published = open_published(job, entries)
        self.are_rejects_cut = self.are_examples_cut = False

    def rejects(self, records: Sequence[Found]) -> dict[tuple[Side, int, int], Reject]:
        places, budget, found = {record.place for record in records}, Budget(self._seconds), {}
        for partition in {record.partition for record in records} & self._entries.keys():
            if not count_rejects([self._entries[partition]]):
                continue
            # A timestamp that is far ahead is itself a cause for a reject.
            written_ms = min(
                min(r.record.timestamp_ms or 0 for r in records), self._entries[partition].time_ms
            )
            with closing(self._published.rejects(partition, written_ms - 6 * MAX_AHEAD_MS)) as lines:
                for reject, line in read_rejects(lines):
                    side, source = reject.side(self._job), reject.source
                    if side and (side, source.partition, source.offset) in places:
                        found[side, source.partition, source.offset] = reject
                    if not budget.spend(len(line)):
                        self.are_rejects_cut = True
                        return found
        return found

    def examples(
        self, partition: int | None, near_ms: Sequence[int], due: Sequence[Outcome] | None
    ) -> list[Sighting]:
        """Stops once it has all that are due. Where none is, it only makes a short check."""
        job, missing = self._job, Counter(due or ())
        sightings: list[Sighting] = []
        budget = Budget(self._seconds, _SPARE_BYTES if due == [] and self._seconds != inf else inf)
        if near_ms:
            from_ms, through_ms = min(near_ms) - job.store.ttl_ms, max(near_ms) + job.store.ttl_ms + _DAY_MS
        else:
            newest_ms = max(entry.position.features.newest_ms for entry in self._entries.values())
            from_ms, through_ms, near_ms = 0, now_ms() + _DAY_MS, [newest_ms]
        with closing(self._published.examples(partition, from_ms, through_ms, near_ms)) as examples:
            for place, example in examples:
                if self._key in example:
                    outcomes = [outcome for outcome in outcomes_of(job, example) if outcome.key == self._key]
                    sightings += [(outcome, place) for outcome in outcomes]
                    missing -= Counter(outcomes)
                    if due and not missing:
                        break
                if not budget.spend(len(example)):
                    self.are_examples_cut |= due != []
                    break
        return sightings

    def close(self) -> None:
        self._published.close()
