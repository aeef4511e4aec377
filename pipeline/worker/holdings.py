"""The partitions that a worker holds: which to follow, claim and let go, and what a failure does to them."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import fifokv
from pipeline.join.requests import RecordMissing
from pipeline.kafka.group import Group
from pipeline.kafka.inputs import Topics
from pipeline.metrics.status import Problems
from pipeline.model import SIDES
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import Destination, Fenced
from pipeline.worker.intake import Intake
from pipeline.worker.partition import Partition, Shared
from pipeline.worker.plan import Plan
from pipeline.worker.standbys import Standbys
from pipeline.worker.status import counts_since_claim

log = logging.getLogger(__name__)

_FOLLOW_S = 0.5
_RETRY_S = 1.0
_RETRIED_S = 45.0  # by when a failure that lasts has come again
_KEEP_UNUSED_S = 600.0  # A partition often comes back, as in a rolling restart.


class Holdings:
    def __init__(
        self, plan: Plan, shared: Shared, topics: Topics, destination: Destination, group: Group
    ) -> None:
        self._plan, self._shared, self._topics, self._group = plan, shared, topics, group
        self._logs = [
            CommitLog(plan.job, plan.inputs, destination, number, group.member_id)
            for number in range(plan.inputs.partitions)
        ]
        self._not_before_s: dict[
            int, float
        ] = {}  # of a partition's next follow, or its return after a failure
        self._unused_since_s = dict.fromkeys(shared.store.partitions(), time.monotonic())
        self._finished: set[int] = set()
        self.partitions: dict[int, Partition] = {}
        self.intake = Intake(plan.job, self.partitions)
        self.standbys = Standbys(group.member_id, plan.job.store.standbys, plan.inputs.partitions)
        self.past_counts: Counter[str] = Counter()
        self.problems = Problems()

    def update(self) -> None:
        """Acts on the group's assignment."""
        assigned = set(self._group.partitions)
        for number in self._group.poll() & self.partitions.keys():
            self.drop(self.partitions[number])  # It may have a new owner by now, so nothing is committed.
        for number in (assigned - self._group.partitions) & self.partitions.keys():
            with self.guard(partition := self.partitions[number]):
                if partition.is_live:
                    partition.commit_if_due(hurry=True)
        wanted = (self._group.partitions | self.standbys.partitions) - self._finished
        for number in wanted - self.partitions.keys():
            if time.monotonic() >= self._not_before_s.get(number, 0):
                ends = self._plan.ends_of(number)
                self.partitions[number] = Partition(self._shared, number, self._logs[number], ends)
                self._unused_since_s.pop(number, None)
        for partition in list(self.partitions.values()):
            with self.guard(partition):
                self._tend(partition, partition.number in wanted)
        self._delete_unused()

    def is_ready(self) -> bool:
        """Whether the worker is in the group, and works on all that the group has given it."""
        live = {number for number, partition in self.partitions.items() if partition.is_live}
        return self._group.has_joined and self._group.partitions <= live | self._finished

    def is_done(self) -> bool:
        """Whether every partition of the job has reached the end of this run, here or elsewhere."""
        if self.partitions or not self._group.has_joined or self._group.partitions - self._finished:
            return False
        others = (commit_log for number, commit_log in enumerate(self._logs) if number not in self._finished)
        return all(self._plan.has_reached_end(commit_log.latest()) for commit_log in others)

    @contextmanager
    def guard(self, partition: Partition) -> Iterator[None]:
        """A failure that concerns one partition sends it back to its last commit, and the others go on."""
        number = partition.number
        try:
            yield
        except Fenced:
            log.info("Partition %d has another owner now.", number)
            self.drop(partition, _RETRY_S)
        except (fifokv.Damaged, RecordMissing) as error:
            if isinstance(error, fifokv.Damaged) and error.path.suffix != ".sst":
                raise  # It is the index, which the store rebuilds when it is opened again.
            problem = (
                f"{error.path} is damaged: {error.problem}" if isinstance(error, fifokv.Damaged) else error
            )
            log.error("Refilling partition %d from Kafka, because %s.", number, problem)
            self.drop(partition)
            self._shared.store.drop(number)
        except OSError as error:
            text = f"Partition {number} waits, and will go on from its last commit: {error}"
            self.problems.note("output", text, _RETRIED_S, number)
            self.drop(partition, _RETRY_S)
        else:
            if self.holds(partition):
                self.intake.steer(partition)

    def holds(self, partition: Partition) -> bool:
        """False for one that was dropped, even if its number is back."""
        return self.partitions.get(partition.number) is partition

    def drop(self, partition: Partition, pause_s: float = 0.0, save: bool = False) -> None:
        if not self.holds(partition):
            return
        del self.partitions[partition.number]
        self._not_before_s[partition.number] = time.monotonic() + pause_s
        self._unused_since_s[partition.number] = time.monotonic()
        self.past_counts += counts_since_claim(partition)
        for side in SIDES:
            self.intake.stop(side, partition.number)
        partition.close(save)

    def release_all(self) -> None:
        """Commits, for a clean stop. What cannot be committed is done again by the next owner."""
        for partition in list(self.partitions.values()):
            with self.guard(partition):
                partition.settle(block=True)
                if partition.is_owned and partition.entry and partition.entry.state == "running":
                    partition.commit("released")
        for partition in list(self.partitions.values()):
            with self.guard(partition):
                partition.settle(block=True)
                self.drop(partition, save=True)

    def _tend(self, partition: Partition, is_wanted: bool) -> None:
        was_owned = partition.is_owned
        partition.settle()
        if partition.is_busy:
            return
        number, entry = partition.number, partition.entry
        is_assigned = number in self._group.partitions
        if partition.is_owned and not was_owned:
            log.info("Partition %d is this worker's.", number)
        if entry and self._plan.is_finished(entry):
            if not partition.is_owned:  # Its writer may have died before publishing.
                self._logs[number].complete(entry)
            self._finished.add(number)
            self.drop(partition, save=True)
        elif not partition.is_owned and self._should_claim(partition, is_assigned):
            partition.claim(partial(self._topics.start, number))
        elif not (partition.is_owned or is_wanted):
            self.drop(partition, save=True)
        # An owner that the group has moved the partition from goes on until the new one has claimed it.
        elif not (partition.is_owned and is_assigned) and time.monotonic() >= self._not_before_s.get(
            number, 0
        ):
            self._not_before_s[number] = time.monotonic() + _FOLLOW_S
            partition.follow()

    def _should_claim(self, partition: Partition, is_assigned: bool) -> bool:
        """Only once the store is warm, so that whoever has the partition keeps it going until then."""
        if not partition.has_followed or partition.is_restoring:
            return False
        return is_assigned or (partition.entry is not None and self.standbys.is_orphan(partition.entry))

    def _delete_unused(self) -> None:
        for number, since_s in list(self._unused_since_s.items()):
            is_elsewhere = self._group.has_joined and number not in self._group.partitions
            if is_elsewhere and time.monotonic() - since_s > _KEEP_UNUSED_S:
                self._shared.store.drop(number)
                del self._unused_since_s[number]
