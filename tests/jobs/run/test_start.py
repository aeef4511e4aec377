"""What a job checks before it writes anything, and where it begins."""

import socket
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from tests.service import eventually, now_ms

pytestmark = pytest.mark.xdist_group("kafka")

T = 1_767_225_600_000
DAY = 86_400_000


def admin(service):
    return AdminClient({"bootstrap.servers": service.broker.address})


def test_wrong_job_file_names_the_key_and_exits_with_2(service):
    service.settings["join"]["windw"] = "1m"
    assert '"window"' in service.run(status=2)


def test_missing_topic_is_named_with_the_nearest_one(service):
    service.create_topics()
    service.settings["actions"]["topic"] += "s"
    log = service.run(status=1)
    assert f'"{service.name}-actionss" does not exist' in log
    assert f'Did you mean "{service.name}-actions"' in log


def test_unreachable_broker_is_named(service):
    with socket.socket() as nobody_listens:
        nobody_listens.bind(("127.0.0.1", 0))
        address = service.settings["kafka"]["bootstrap.servers"] = (
            f"127.0.0.1:{nobody_listens.getsockname()[1]}"
        )
        log = service.run(status=1)
    assert f"Cannot reach Kafka at {address}" in log
    assert "refused" in log


def test_unequal_partition_counts_stop_the_job(service):
    service.broker.create_topic(service.topics["features"], 2)
    service.broker.create_topic(service.topics["actions"], 3)
    assert "has 3 partitions" in service.run(status=1)
    assert not (service.folder / "out").exists()


def test_job_that_can_read_no_record_stops_and_runs_once_mended(service):
    service.create_topics()
    service.send("features", [{"key": "a", "when": T}])
    assert '"ts"' in service.run(status=1)
    service.settings["features"]["time"] = "when"
    service.run("--close-windows")
    assert service.labels() == [("a", 0)]


def test_live_job_stops_when_its_first_thousand_records_are_invalid(service):
    service.create_topics()
    process = service.start()
    eventually(lambda: process.metric("fifojoin_partitions", role="live"))
    service.send("features", [{"key": n, "ts": T, "text": {"not": "text"}} for n in range(1000)])
    assert process.wait() == 1
    assert "first 1000 records of the features" in process.log


def test_tls_and_sasl_work_and_the_password_is_written_nowhere(service):
    service.create_topics()
    service.send("features", [{"key": "a", "ts": T}])
    service.settings["kafka"] = dict(service.broker.secure_settings)
    password = service.settings["kafka"]["sasl.password"]
    log = service.run("--close-windows")
    assert service.labels() == [("a", 0)]
    written = [
        path for top in ("out", "state-job") for path in (service.folder / top).rglob("*") if path.is_file()
    ]
    assert not [
        path for path in written if path.stat().st_size < 2**20 and password.encode() in path.read_bytes()
    ]
    service.settings["kafka"]["sasl.password"] = f"not-{password}"
    log += service.run(status=1)
    assert "uthentication" in log
    assert password not in log


def test_requests_whose_actions_kafka_has_deleted_are_skipped_and_counted(service):
    service.create_topics()
    service.send("features", [{"key": f"day{n}", "ts": T + n * DAY} for n in range(7)])
    service.send("actions", [{"key": f"day{n}", "ts": T + n * DAY + 1000} for n in range(7)])
    service.delete_before("actions", 3)
    assert "4 skipped" in service.run("--close-windows")
    assert service.labels() == [("day4", 1), ("day5", 1), ("day6", 1)]


def test_job_starts_at_a_time(service):
    service.create_topics()
    for n in range(4):
        for side in ("features", "actions"):
            service.producer.produce(
                service.topics[side], f'{{"key": {n}, "ts": {T + n * DAY}}}', timestamp=T + n * DAY
            )
    service.producer.flush()
    service.settings["join"]["start"] = datetime.fromtimestamp((T + 2 * DAY) / 1000, UTC).isoformat()
    service.run("--close-windows")
    assert service.labels() == [("2", 1), ("3", 1)]


def test_job_starts_at_the_latest(service):
    service.create_topics()
    service.send("features", [{"key": "old", "ts": T}])
    service.settings["join"]["start"] = "latest"
    service.run()
    service.send("features", [{"key": "new", "ts": now_ms()}])
    service.run("--close-windows")
    assert service.labels() == [("new", 0)]


def test_deleted_offsets_that_are_needed_stop_the_job_until_the_loss_is_accepted(service):
    service.create_topics()
    service.send("features", [{"key": "open", "ts": T}])
    service.send("actions", [{"key": "other", "ts": T - 5000}])
    service.run()
    service.send("actions", [{"key": "open", "ts": T + 1000}, {"key": "other", "ts": T + 2000}])
    service.send("features", [{"key": "later", "ts": T + DAY}])
    service.delete_before("actions", 2)
    log = service.run("--close-windows", status=1)
    assert "deleted offsets 1 to 1" in log
    assert "--accept-data-loss" in log
    service.run("--close-windows", "--accept-data-loss")
    assert service.labels() == [("later", 0)]  # "open" would have been a false negative.


def test_recreated_topic_stops_the_job(service):
    service.create_topics()
    service.send("features", [{"key": "a", "ts": T}])
    service.run()
    service.broker.delete_topic(service.topics["features"])
    service.broker.create_topic(service.topics["features"], 1)
    assert "created again" in service.run(status=1)


def test_topics_that_gain_partitions_stop_the_running_job(service):
    service.create_topics()
    process = service.start()
    eventually(lambda: process.metric("fifojoin_partitions", role="live"))
    client = admin(service)
    for done in client.create_partitions(
        [NewPartitions(topic, 2) for topic in service.topics.values()]
    ).values():
        done.result(30)
    assert process.wait() == 1
    assert "had 1 when the job began" in service.run(status=1)


def test_safe_change_applies_and_unsafe_change_is_refused(service):
    service.create_topics()
    service.send("features", [{"key": "a", "ts": T, "added": 7}])
    service.run()
    service.settings["join"]["window"] = "5s"
    assert "join.window is 5000ms" in service.run(status=2)
    service.settings["join"] |= {"window": "10s", "grace": "5s"}
    service.settings["store"]["ttl"] = "1h"
    service.settings["features"]["fields"]["added"] = "int"
    service.run("--close-windows")
    assert [example["added"] for example in service.examples()] == [7]


def test_second_process_on_a_store_and_second_job_on_an_output_are_refused(service):
    service.create_topics()
    first = service.start()
    eventually(lambda: first.metric("fifojoin_partitions", role="live"))
    assert "Another process is using the store" in service.run(status=1)
    service.settings["name"] = "another"
    assert f'is the output of the job "{service.name}"' in service.run(status=2)
    assert first.stop() == 0


@pytest.mark.parametrize(
    ("features", "actions", "named"),
    [
        ("murmur2_random", "consistent_random", "would not meet.\nSet route = true under [actions]."),
        ("murmur2_random", "random", "the features are placed by their key with Java's partitioner"),
        ("random", "consistent_random", "Write the features with the join's key"),
        ("murmur2_random", "murmur2_random", None),
        ("fnv1a", "fnv1a", None),
    ],
)
def test_logs_that_place_keys_differently_stop_the_job_before_any_example(service, features, actions, named):
    service.create_topics(3)
    service.settings["output"]["roll"] = "1m"
    keys = ["k" * (n % 9) + str(n) for n in range(200)]
    for side, partitioner in (("features", features), ("actions", actions)):
        settings = {"partitioner": partitioner, "sticky.partitioning.linger.ms": 0}
        producer = Producer({"bootstrap.servers": service.broker.address, **settings})
        for key in keys:
            producer.produce(service.topics[side], f'{{"key": "{key}", "ts": {T}}}', key)
        producer.flush()
    log = service.run("--close-windows", status=1 if named else 0)
    assert (named or "200 positive") in log
    assert service.labels() == ([] if named else sorted((key, 1) for key in keys))
