"""Who keeps a warm copy of a partition, and when that worker takes it over.

Every worker works this out alone, from the members of the group. Should two disagree, both may claim
the partition, and the commit log lets one of them go on.
"""

from xxhash import xxh3_64_intdigest

from pipeline.kafka.cluster import Member
from pipeline.output.entry import Entry


class Standbys:
    def __init__(self, member_id: str, count: int, partitions: int) -> None:
        self._member_id, self._count, self._partitions = member_id, count, partitions
        self._present: set[str] = set()
        self.partitions: set[int] = set()  # those that this worker stands by for

    def update(self, members: list[Member]) -> None:
        self._present = {member.id for member in members}
        assignees = {partition: member for member in members for partition in member.partitions}
        if len(assignees) == self._partitions:  # Otherwise a rebalance is under way.
            self.partitions = {
                partition
                for partition, assignee in assignees.items()
                if self._member_id in self._choose(partition, assignee, members)
            }

    def is_orphan(self, entry: Entry) -> bool:
        """Whether nobody is working on the entry's partition, so that a warm copy should take over."""
        if self._member_id not in self._present:
            return False
        return entry.state != "running" or entry.owner not in self._present or entry.owner == self._member_id

    def _choose(self, partition: int, assignee: Member, members: list[Member]) -> list[str]:
        """By rendezvous hashing, so that a change of members moves few copies. Other machines come first."""
        ranked = sorted(
            (member.host == assignee.host, xxh3_64_intdigest(member.id.encode(), partition), member.id)
            for member in members
            if member.id != assignee.id
        )
        return [member_id for _, _, member_id in ranked[: self._count]]
