"""Actions that are partitioned unlike the features, on the real broker."""

import json
import random
import subprocess
from contextlib import suppress

import psutil
import pytest
from confluent_kafka import Producer

from tests.service import FIFOJOIN, eventually, now_ms

pytestmark = pytest.mark.xdist_group("kafka")

T = 1_767_225_600_000
WINDOW_MS, EARLY_MS = 10_000, 1000


class Logs:
    """Features on 4 partitions, and actions on 6, of which the last gets none."""

    def __init__(self, service, features="murmur2_random", actions=None, partitions=6):
        self.service, self._is_keyed, self._dice = service, bool(actions), random.Random(1)
        service.broker.create_topic(service.topics["features"], 4)
        service.broker.create_topic(service.topics["actions"], partitions)
        service.settings["actions"]["route"] = True
        service.settings["labels"]["clicks"] = {"aggregate": "count"}
        service.settings["kafka"]["session.timeout.ms"] = 3000
        common = {"bootstrap.servers": service.broker.address, "enable.idempotence": True}
        self._producers = {
            "features": Producer({**common, "partitioner": features, "sticky.partitioning.linger.ms": 0}),
            "actions": Producer({**common, "partitioner": actions or "random"}),
        }
        self.sent = {"features": [], "actions": []}

    def traffic(self, count, start_ms, step_ms):
        """(side, record) in the order of time. Some actions are too early or too late to count."""
        events = []
        for time_ms in range(start_ms, start_ms + count * step_ms, step_ms):
            key = self._dice.randbytes(self._dice.randrange(4, 12)).hex()
            events.append(("features", {"key": key, "ts": time_ms}))
            for _ in range(self._dice.choice([0, 0, 1, 3])):
                events.append(("actions", {"key": key, "ts": time_ms + self._dice.randrange(-1500, 12_000)}))
        return sorted(events, key=lambda event: event[1]["ts"])

    def send(self, events):
        for side, record in events:
            is_keyed = side == "features" or self._is_keyed
            place = {"key": record["key"]} if is_keyed else {"partition": self._dice.randrange(5)}
            self._producers[side].produce(self.service.topics[side], json.dumps(record), **place)
            self.sent[side].append(record)
        assert [producer.flush(120) for producer in self._producers.values()] == [0, 0]

    def due(self):
        """By brute force."""
        times_ms = {request["key"]: [] for request in self.sent["features"]}
        for action in self.sent["actions"]:
            times_ms.get(action["key"], []).append(action["ts"])
        return sorted(
            (
                request["key"],
                sum(-EARLY_MS <= ms - request["ts"] <= WINDOW_MS for ms in times_ms[request["key"]]),
            )
            for request in self.sent["features"]
        )

    def written(self):
        return sorted((e["join_key"].decode(), e["clicks"]) for e in self.service.examples())


def kill_router(process):
    """It is the one child that has loaded Faust."""

    def has_faust(child):
        return any("/faust/" in region.path for region in child.memory_maps())

    [router] = eventually(lambda: [c for c in psutil.Process(process.popen.pid).children() if has_faust(c)])
    router.kill()


@pytest.mark.parametrize(
    ("features", "actions", "partitions"),
    [("consistent_random", "murmur2_random", 4), ("murmur2_random", "consistent_random", 4)],
)
def test_logs_of_java_and_librdkafka_are_joined(service, features, actions, partitions):
    logs = Logs(service, features, actions, partitions)
    logs.send(logs.traffic(500, T, 200))
    service.settings["actions"]["route"] = False
    assert "Set route = true under [actions]." in service.run(status=1)
    service.settings["actions"]["route"] = True
    service.run("--close-windows")
    assert logs.written() == logs.due()


def test_backlog_of_unkeyed_actions_is_joined_though_the_router_is_killed(service):
    logs = Logs(service)
    logs.send(logs.traffic(30_000, T, 50))
    process = service.start("--stop-at-end")
    eventually(lambda: process.metric("fifojoin_routed_total"))
    for child in psutil.Process(process.popen.pid).children():  # The router, unless it has just finished.
        with suppress(psutil.NoSuchProcess):
            child.kill()
    assert process.wait() == 0, process.log
    assert 29_000 < len(logs.written()) < 30_000, "the source with no actions holds back no window"
    service.run("--close-windows")
    assert logs.written() == logs.due()
    assert service.rejects() == []


def test_live_unkeyed_actions_are_joined_though_the_router_is_killed(service):
    logs = Logs(service, "fnv1a")
    # A slow machine must not put the logs out of order by more than the grace.
    service.settings["join"]["grace"] = "20s"
    process = service.start()
    eventually(lambda: "Waiting for features" in process.log)
    events = logs.traffic(600, T, 100)
    for part in range(4):
        logs.send(events[part * len(events) // 4 : (part + 1) * len(events) // 4])
        if part == 2:
            kill_router(process)
        else:
            eventually(
                lambda: process.metric("fifojoin_records_total", side="actions") == len(logs.sent["actions"])
            )
    logs.send([("actions", {"key": f"last-{n}", "ts": T + 120_000}) for n in range(100)])
    eventually(lambda: len(logs.written()) == 600)
    assert logs.written() == logs.due()
    assert process.metric("fifojoin_process_restarts_total") == 1
    assert process.stop() == 0


def test_windows_wait_for_a_router_that_is_down_and_close_when_traffic_stops(service):
    logs = Logs(service)
    service.settings["join"]["window"] = "100ms"
    keys = [f"request-{n}" for n in range(40)]
    logs.send([(side, {"key": key, "ts": T}) for side in ("features", "actions") for key in keys])
    process = service.start("--no-router")
    eventually(lambda: process.metric("fifojoin_clock_timestamp_seconds", side="features") > T / 1000 + 3)
    assert (service.labels(), process.metric("fifojoin_router_lag_records")) == ([], 40)
    router = service.start(command="route")
    eventually(lambda: len(service.labels()) == 40)
    assert service.labels() == sorted((key, 1) for key in keys)
    assert (router.stop(), process.stop()) == (0, 0)
    assert "Routed 40 actions." in router.log


def test_routing_keeps_to_committed_records_and_rejects_each_bad_one_once(service):
    logs = Logs(service)
    service.settings["kafka"] = dict(service.broker.secure_settings)
    service.settings["actions"] = {"topic": service.topics["actions"], "route": True}
    service.settings["join"]["emit"] = "on_action"
    time_ms = now_ms() // 1000 * 1000 - 999  # A float number of seconds would lose this millisecond.
    logs.send([("features", {"key": f"k{n}", "ts": time_ms}) for n in range(20)])
    settings = {"transactional.id": service.name, "compression.type": "zstd", "message.max.bytes": 2**27}
    producer = Producer({"bootstrap.servers": service.broker.address, **settings})
    producer.init_transactions()
    huge = json.dumps({"pad": "x" * 20 * 2**20})
    for key, value, end in [
        ("k1", "{}", producer.abort_transaction),
        ("k2", "{}", producer.commit_transaction),
        ("k3", "not json", producer.commit_transaction),
        ("k4", huge, producer.commit_transaction),
    ]:
        producer.begin_transaction()
        producer.produce(service.topics["actions"], value, key, partition=0, timestamp=time_ms)
        producer.flush()
        end()
    eventually(lambda: service.ends("actions")[0] == 8)  # with the last marker
    service.run("--close-windows")
    assert [(e["join_key"], e["join_action_time_ms"]) for e in service.examples()] == [(b"k2", time_ms)]
    assert sorted(reject["reason"] for reject in service.rejects()) == ["invalid", "too_large"]


def test_actions_that_kafka_deletes_before_they_are_routed_stop_the_job(service):
    logs = Logs(service, partitions=5)
    logs.send(logs.traffic(50, T, 1000))
    service.run()
    logs.send(logs.traffic(100, T + 100_000, 1000))
    service.delete_before("actions", service.ends("actions")[0] - 1)
    assert "--accept-data-loss" in service.run(status=1)
    assert "skipped" in service.run("--accept-data-loss", "--close-windows")
    assert set(logs.written()) < set(logs.due())


def test_features_that_are_not_placed_by_their_key_cannot_be_routed_to(service):
    logs = Logs(service, "random")
    logs.send(logs.traffic(200, T, 100))
    assert "Write the features with the join's key" in service.run(status=1)
    checked = subprocess.run([FIFOJOIN, "check", service.job_file()], capture_output=True, text=True)
    assert (checked.returncode, "any known partitioner" in " ".join(checked.stdout.split())) == (1, True)
