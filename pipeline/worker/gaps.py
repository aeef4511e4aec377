"""Starts a rebalance if the group has left a partition unassigned.

Moving a partition takes two rebalances, and the member that gave it up starts the second. If it is killed
first and comes back under its id, nobody does. So a worker that starts looks until it sees the group whole.
"""

import threading
from contextlib import suppress

from pipeline.job import Job
from pipeline.kafka.cluster import Cluster
from pipeline.kafka.group import Group

_EVERY_S = 1.0


class GapWatch:
    """It has a thread of its own, as the group's coordinator can be away while the logs are not."""

    def __init__(self, job: Job, cluster: Cluster, group: Group) -> None:
        self._job, self._cluster, self._group = job, cluster, group
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="gaps")
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()  # An answer that came while Python exits would crash the process.

    def _watch(self) -> None:
        before = None
        while not self._closed.wait(_EVERY_S):
            with suppress(OSError):
                if self._group.has_joined and (topic := self._cluster.topic(self._job.features.topic)):
                    members = set(self._cluster.members(self._job.name, if_stable=True))
                    if sum(len(member.partitions) for member in members) >= topic.partitions:
                        return
                    # Seen twice, since there is always a gap between the two rebalances.
                    if members and members == before:
                        self._group.must_rejoin = True
                    before = members
