import subprocess
import sys
from contextlib import closing, suppress

import pytest

from pipeline.kafka.cluster import Cluster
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


def test_partitions_that_a_cut_rebalance_left_out_are_assigned(broker, tmp_path):
    with closing(Service(broker, tmp_path)) as service:
        service.create_topics(4)
        settings, topic = service.settings["kafka"], service.topics["features"]
        cluster = Cluster(settings)

        def shares():
            with suppress(OSError):  # A new broker has no coordinator yet.
                members = cluster.members(service.name, if_stable=True)
                return sorted((member.id, len(member.partitions)) for member in members)
            return None

        script = [sys.executable, "-c", DIES_AS_IT_GIVES_UP_PARTITIONS, broker.address, service.name, topic]
        with subprocess.Popen([*script, "a"]) as first:
            try:
                eventually(lambda: shares() == [("a", 4)])
                second = Group(settings | {"session.timeout.ms": 120_000}, service.name, topic, "b")
                with closing(second):
                    eventually(lambda: second.poll() or (second.has_joined and first.poll() is not None))
            finally:
                first.kill()
        assert shares() == [("a", 2), ("b", 0)]

        for name in "ab":
            (folder := tmp_path / f"state-{name}" / "worker-0").mkdir(parents=True)
            (folder / "member").write_text(name)
            service.start(name=name)
        eventually(lambda: shares() == [("a", 2), ("b", 2)])
