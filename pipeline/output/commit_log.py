"""One partition's commit log: the only authority on what has been read and written."""

import time
import uuid
from collections.abc import Callable

from msgspec.structs import replace

from pipeline.job import Job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.output.compatibility import check_entry, settings_of
from pipeline.output.destination import Destination, Fenced, Staging
from pipeline.output.entry import Entry, File, Inputs, State

# A live owner may take the next number first, so a claim can lose a few races.
_CLAIM_TRIES = 20


class CommitLog:
    def __init__(
        self, job: Job, inputs: Inputs, destination: Destination, partition: int, owner: str
    ) -> None:
        self._job, self._inputs, self._partition, self._owner = job, inputs, partition, owner
        self._settings = settings_of(job)
        self.destination = destination

    def latest(self) -> Entry | None:
        """Raises Failure if this job cannot go on from it."""
        entry = self.destination.latest(self._partition)
        if entry:
            check_entry(entry, self._job, self._inputs)
        return entry

    def claim(self, start: Callable[[], Position]) -> Entry:
        """Takes the partition by adding an entry, which fences any former owner."""
        self.latest()  # A job that does not belong here must fence nobody.
        self.destination.take_over(self._partition)
        for _ in range(_CLAIM_TRIES - 1):
            try:
                return self._claim_once(start)
            except Fenced:
                continue
        return self._claim_once(start)

    def next_entry(
        self, previous: Entry, position: Position, sealed_ms: int, files: list[File], state: State
    ) -> Entry:
        return replace(
            previous,
            number=previous.number + 1,
            nonce=uuid.uuid4().hex,
            state=state,
            time_ms=time.time_ns() // 10**6,
            sealed_ms=max(sealed_ms, previous.sealed_ms),
            files=files,
            position=position,
        )

    def commit(self, entry: Entry, previous: Entry | None, staging: Staging | None) -> None:
        self.destination.append(entry, staging)  # Raises Fenced if we lost the partition.
        self.complete(entry, previous)  # If we die here, the next owner does it before its claim.

    def complete(self, entry: Entry, previous: Entry | None = None) -> None:
        self.destination.publish(entry)
        self.destination.tidy(entry, previous)

    def _claim_once(self, start: Callable[[], Position]) -> Entry:
        previous = self.latest()
        if previous:
            self.destination.publish(previous)
        number = previous.number + 1 if previous else 0
        entry = Entry(
            job=self._job.name,
            partition=self._partition,
            number=number,
            nonce=uuid.uuid4().hex,
            origin=previous.origin if previous else uuid.uuid4().hex[:8],
            claim=number,
            owner=self._owner,
            state="running",
            time_ms=time.time_ns() // 10**6,
            inputs=self._inputs,
            settings=self._settings,
            sealed_ms=self._sealed_after(previous),
            files=[],
            position=previous.position if previous else start(),
        )
        self.commit(entry, previous, None)
        return entry

    def _sealed_after(self, previous: Entry | None) -> int:
        if previous is None or previous.state != "complete":
            return previous.sealed_ms if previous else NEVER
        # A complete partition holds no folder back, so the others may have finished later ones.
        entries = (self.destination.latest(partition) for partition in range(self._inputs.partitions))
        return max(entry.sealed_ms for entry in entries if entry)
