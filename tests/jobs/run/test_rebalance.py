import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest
from confluent_kafka import Consumer

from devtools.kafka import Broker
from pipeline.errors import Failure
from pipeline.kafka.cluster import TIMEOUT_S, Cluster
from pipeline.kafka.group import Group
from tests.service import Service, eventually

pytestmark = pytest.mark.xdist_group("kafka")

DIES_AS_IT_GIVES_UP_PARTITIONS = """
import os, sys, time
from pipeline.kafka.group import Group

Group._revoke = lambda *_: os._exit(0)
group = Group({"bootstrap.servers": sys.argv[1], "session.timeout.ms": 120_000}, *sys.argv[2:])
while True:
    group.poll()
    time.sleep(0.01)
"""

KEEPS_ASKING_FOR_MEMBERS = """
import contextlib, sys
from pipeline.kafka.cluster import Cluster

cluster = Cluster({"bootstrap.servers": sys.argv[1]})
while True:
    with contextlib.suppress(OSError):
        print(cluster.members("nobody"), file=open(sys.argv[2], "a"))
"""


def shares_in(cluster, group):
    with suppress(OSError):  # The coordinator may not be ready.
        return sorted(
            (member.id, len(member.partitions)) for member in cluster.members(group, if_stable=True)
        )
    return None


def test_partitions_that_a_cut_rebalance_left_out_are_assigned(broker, tmp_path):
    with closing(Service(broker, tmp_path)) as service:
        service.create_topics(4)
        settings, topic = service.settings["kafka"], service.topics["features"]
        cluster = Cluster(settings)

        script = [sys.executable, "-c", DIES_AS_IT_GIVES_UP_PARTITIONS, broker.address, service.name, topic]
        with subprocess.Popen([*script, "a"]) as first:
            try:
                eventually(lambda: shares_in(cluster, service.name) == [("a", 4)])
                second = Group(settings | {"session.timeout.ms": 120_000}, service.name, topic, "b")
                with closing(second):
                    eventually(lambda: second.poll() or (second.has_joined and first.poll() is not None))
            finally:
                first.kill()
        assert shares_in(cluster, service.name) == [("a", 2), ("b", 0)]

        for name in "ab":
            (folder := tmp_path / f"state-{name}" / "worker-0").mkdir(parents=True)
            (folder / "member").write_text(name)
            service.start(name=name)
        eventually(lambda: shares_in(cluster, service.name) == [("a", 2), ("b", 2)])


def test_a_member_that_is_busy_through_an_outage_joins_again(java):
    with Broker() as broker:
        broker.create_topic("features", 2)
        settings = {"bootstrap.servers": broker.address, "session.timeout.ms": 1500}
        with closing(Group(settings, "job", "features", "a")) as group:
            eventually(lambda: group.poll() or group.partitions)
            cluster = Cluster(settings)
            assert eventually(lambda: shares_in(cluster, "job")) == [("a", 2)]
            broker.stop()
            time.sleep(2)  # Past the session's end.
            broker.start()
            time.sleep(4)  # The client sends a heartbeat before the next poll.
            assert eventually(group.poll) == {0, 1}
            assert eventually(lambda: group.poll() or group.partitions) == {0, 1}
            assert not any(time.sleep(0.1) or group.poll() for _ in range(10))
            assert eventually(lambda: group.poll() or shares_in(cluster, "job")) == [("a", 2)]


def test_one_of_two_members_with_one_id_is_refused(broker):
    broker.create_topic("twins", 2)
    settings = {"bootstrap.servers": broker.address}
    first, second = (Group(settings, "twins", "twins", "a") for _ in range(2))
    with closing(first), closing(second), pytest.raises(Failure, match="If another worker has its id"):
        for _ in range(600):
            first.poll()
            second.poll()
            time.sleep(0.1)


def test_a_process_that_is_paused_while_it_asks_about_the_group_lives(broker, tmp_path):
    (answers := tmp_path / "answers").touch()
    with subprocess.Popen([sys.executable, "-c", KEEPS_ASKING_FOR_MEMBERS, broker.address, answers]) as asker:
        try:
            eventually(answers.read_text)
            asker.send_signal(signal.SIGSTOP)
            time.sleep(TIMEOUT_S + 1)
            before = answers.stat().st_size
            asker.send_signal(signal.SIGCONT)
            eventually(lambda: asker.poll() is not None or answers.stat().st_size > before + 100)
            assert asker.poll() is None
        finally:
            asker.kill()


def test_an_assignment_that_waits_is_taken_before_the_client_closes(broker, monkeypatch):
    """The client deadlocks now and then if it meets one while it closes."""
    had_joined = []

    class Watched(Consumer):
        def close(self):
            had_joined.append(group.has_joined)
            super().close()

    monkeypatch.setattr("pipeline.kafka.group.Consumer", Watched)
    broker.create_topic("unpolled", 2)
    settings = {"bootstrap.servers": broker.address}
    with closing(Group(settings, "unpolled", "unpolled", "a")) as group:
        eventually(lambda: shares_in(Cluster(settings), "unpolled"))
        time.sleep(2)  # For the reply to reach the client.
    assert had_joined == [True]
