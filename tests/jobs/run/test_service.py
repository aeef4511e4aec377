"""The running service."""

import os
import pty
import shutil
import signal
import subprocess
import time
from contextlib import closing

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from devtools.kafka import Broker
from tests.service import FIFOJOIN, Service, eventually, now_ms

pytestmark = pytest.mark.xdist_group("kafka")

T = 1_767_225_600_000


def send_traffic(service, first, count, text=""):
    """Requests a second apart, of which every third is clicked. Returns the labels that are due."""
    numbers = range(first, first + count)
    service.send("features", [{"key": n, "ts": T + n * 1000, "text": text} for n in numbers])
    service.send("actions", [{"key": n, "ts": T + n * 1000 + 500} for n in numbers if n % 3 == 0])
    return [(str(n), int(n % 3 == 0)) for n in numbers]


def test_last_windows_close_when_traffic_stops(service):
    service.create_topics(2)
    service.settings["join"]["window"] = "1s"
    time_ms = now_ms()
    service.send("features", [{"key": "clicked", "ts": time_ms}, {"key": "passed", "ts": time_ms}])
    service.send("actions", [{"key": "clicked", "ts": time_ms}, {"key": "broken"}])
    process = service.start()
    eventually(lambda: len(service.labels()) == 2)
    assert service.labels() == [("clicked", 1), ("passed", 0)]
    assert process.metric("fifojoin_records_total", side="actions") == 2
    assert process.metric("fifojoin_rejects_total", reason="invalid") == 1
    eventually(lambda: process.metric("fifojoin_examples_total") == 2)
    assert process.metric("fifojoin_problems") == 0
    assert process.stop() == 0
    assert "is silent" not in process.log
    [reject] = service.rejects()
    assert (reject["source"]["topic"], reject["payload"]) == (service.topics["actions"], '{"key": "broken"}')


@pytest.mark.parametrize(("how", "workers"), [(signal.SIGTERM, "1"), (signal.SIGINT, "2")])
def test_stop_commits_what_is_staged_and_keeps_windows_open(service, how, workers):
    service.create_topics(2)
    service.settings["output"]["roll"] = "1h"
    service.settings["join"]["grace"] = "20s"
    due = send_traffic(service, 0, 100)
    process = service.start("--workers", workers)
    eventually(lambda: process.metric("fifojoin_examples_total") > 30)
    assert process.stop(how) == 0
    assert 30 < len(service.labels()) < 100
    service.run("--close-windows", "--workers", workers)
    assert service.labels() == sorted(due)


def test_offsets_are_reported_for_lag_dashboards(service):
    service.create_topics()
    send_traffic(service, 0, 9)
    service.start()
    places = [TopicPartition(topic, 0) for topic in service.topics.values()]
    with closing(
        Consumer({"bootstrap.servers": service.broker.address, "group.id": service.name})
    ) as observer:
        eventually(lambda: [place.offset for place in observer.committed(places, 30)] == [9, 3])


def test_terminal_shows_the_counts(service):
    service.create_topics()
    send_traffic(service, 0, 1234)
    terminal, its_end = pty.openpty()
    process = subprocess.Popen(
        [FIFOJOIN, "run", service.job_file()], stderr=its_end, env=os.environ | {"TERM": "xterm"}
    )
    try:
        shown = b""
        while b"1,234" not in shown:
            shown += os.read(terminal, 4096)
        assert b"a second" in shown
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(its_end)


def test_aborted_transactions_markers_and_tombstones_do_not_hide_the_end(service):
    service.create_topics()
    producer = Producer({"bootstrap.servers": service.broker.address, "transactional.id": service.name})
    producer.init_transactions(60)
    for key, end in (("kept", producer.commit_transaction), ("aborted", producer.abort_transaction)):
        producer.begin_transaction()
        service.send("features", [{"key": key, "ts": T}], producer)
        service.send("actions", [{"key": "kept", "ts": T}] if key == "aborted" else [], producer)
        end(60)
    service.producer.produce(service.topics["features"], None, "tombstone")
    service.producer.flush()
    service.run("--close-windows")
    assert service.labels() == [("kept", 0)]
    assert [reject["reason"] for reject in service.rejects()] == ["invalid"]


def test_open_transaction_is_not_idleness(service):
    service.create_topics()
    service.settings["join"]["window"] = "500ms"
    producer = Producer({"bootstrap.servers": service.broker.address, "transactional.id": service.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    service.send("actions", [{"key": "a", "ts": T}], producer)
    service.send("features", [{"key": "a", "ts": T}])
    process = service.start()
    eventually(lambda: process.metric("fifojoin_open_windows"))
    time.sleep(6)  # Long enough for an idle clock to close it.
    producer.commit_transaction(60)
    assert eventually(service.labels) == [("a", 1)]


def test_example_that_the_output_topic_cannot_take_is_rejected(service):
    service.create_topics()
    service.write_to_topic()
    for suffix in ("", ".rejected"):
        service.broker.create_topic(
            service.settings["output"]["topic"] + suffix, 1, {"max.message.bytes": "20000"}
        )
    service.send("features", [{"key": "huge", "ts": T, "text": "x" * 30_000}, {"key": "small", "ts": T}])
    service.run("--close-windows")
    assert service.labels() == [("small", 0)]
    [reject] = service.rejects()
    assert (reject["reason"], reject["source"]["offset"]) == ("too_large", 0)


def test_entry_larger_than_a_message_survives_in_the_commit_topic(service):
    service.create_topics()
    service.write_to_topic()
    service.broker.create_topic(
        f"{service.settings['output']['topic']}.commits", 1, {"max.message.bytes": "1500"}
    )
    due = send_traffic(service, 0, 30)
    service.run()
    shutil.rmtree(service.folder / "state-job")
    service.run("--close-windows")
    assert service.labels() == sorted(due)


def test_flipped_bit_in_the_store_is_refilled_from_kafka(service):
    service.create_topics()
    due = send_traffic(service, 0, 5, "needle" * 100)
    service.run()
    [file] = (service.folder / "state-job").rglob("data/*.sst")
    file.write_bytes(file.read_bytes().replace(b"needle", b"needlf", 1))
    assert f"{file} is damaged" in service.run("--close-windows")
    assert service.labels() == sorted(due)
    assert {example["text"] for example in service.examples()} == {b"needle" * 100}


def test_damaged_rows_are_refilled_from_kafka(service):
    service.create_topics()
    due = send_traffic(service, 0, 5)
    service.run()
    for file in (service.folder / "state-job").rglob("rows/*.sst"):
        file.write_bytes(bytes(file.stat().st_size))
    service.run("--close-windows")
    assert service.labels() == sorted(due)


def test_store_limit_slows_a_backlog_and_one_too_small_names_the_size(service):
    service.create_topics()
    due = send_traffic(service, 0, 600, "x" * 100_000)
    service.settings["store"] |= {"max_size": "8MiB", "ttl": "5m"}
    assert "it needs about" in service.run("--close-windows", status=1)
    service.settings["store"]["ttl"] = "10s"
    service.run("--close-windows")
    assert service.labels() == sorted(due)


def test_worker_that_dies_is_started_again(service):
    service.create_topics(2)
    process = service.start("--workers", "2")
    eventually(lambda: process.log.count("is this worker's") >= 2)

    def both_workers():
        children = psutil.Process(process.popen.pid).children()
        workers = [child for child in children if "spawn_main" in str(child.cmdline())]
        return workers if len(workers) == 2 else None

    both_workers()[0].kill()
    due = send_traffic(service, 0, 60)
    eventually(lambda: "Starting it again" in process.log and process.metric("fifojoin_lag_records") == 0)
    workers = eventually(both_workers)  # The new one too, which may still be opening its store.
    process.popen.kill()
    assert psutil.wait_procs(workers, 60)[1] == [], "a worker outlived its supervisor"
    service.run("--close-windows", "--workers", "2")
    assert service.labels() == sorted(due)


def test_standby_takes_over_without_reading_the_past_again(service):
    service.create_topics()
    service.settings["store"] |= {"standbys": 1}
    service.settings["join"]["window"] = "1h"
    service.settings["kafka"]["session.timeout.ms"] = 6000
    owner = service.start(name="a")
    eventually(lambda: owner.metric("fifojoin_partitions", role="live"))
    standby = service.start(name="b")
    due = send_traffic(service, 0, 30, "x" * 10_000)
    eventually(lambda: standby.metric("fifokv_disk_bytes") > 250_000)
    service.delete_before("features", 10)
    owner.popen.kill()
    eventually(lambda: standby.metric("fifojoin_partitions", role="live"))
    assert standby.stop() == 0
    assert service.start("--stop-at-end", "--close-windows", name="b").wait() == 0
    assert service.labels() == sorted(due)


def test_no_window_closes_because_the_broker_is_down(java, tmp_path):
    with Broker() as broker, closing(Service(broker, tmp_path)) as service:
        service.create_topics()
        service.settings["join"] |= {"window": "3s"}
        process = service.start()
        eventually(lambda: process.metric("fifojoin_partitions", role="live"))
        service.send("features", [{"key": "a", "ts": (time_ms := now_ms())}])
        eventually(lambda: process.metric("fifojoin_open_windows"))
        broker.kill()
        eventually(lambda: process.metric("fifojoin_stalled_seconds_total", cause="kafka") > 1)
        process.popen.send_signal(signal.SIGSTOP)  # Or it would race our producer to the broker.
        broker.start()
        service.send("actions", [{"key": "a", "ts": time_ms + 1000}])
        process.popen.send_signal(signal.SIGCONT)
        assert eventually(service.labels) == [("a", 1)]
