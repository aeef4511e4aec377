from types import SimpleNamespace

from pipeline.kafka.cluster import Member
from pipeline.worker.standbys import Standbys

MEMBERS = [
    Member("a", "one", frozenset({0})),
    Member("b", "one", frozenset()),
    Member("c", "two", frozenset()),
]


def test_standby_is_on_another_machine_and_claims_only_once_the_owner_has_gone():
    near, far = Standbys("b", 1, 1), Standbys("c", 1, 1)
    entry = SimpleNamespace(state="running", owner="a")
    near.update(MEMBERS)
    far.update(MEMBERS)
    assert (near.partitions, far.partitions, far.is_orphan(entry)) == (set(), {0}, False)
    far.update([Member("b", "one", frozenset({0})), MEMBERS[2]])
    assert (far.partitions, far.is_orphan(entry)) == ({0}, True)
