import subprocess
from itertools import takewhile

import pytest

from jobs.demo.live import schedule
from jobs.demo.traffic import Scenario, Traffic
from pipeline.kafka.cluster import Cluster
from tests.service import FIFOJOIN, Service

START_MS = 1_800_000_000_000


def scheduled(newest_ms, start_ms, end_ms=START_MS + 20_000):
    traffic = Traffic(Scenario(50, span_s=1, mean_delay_s=2, max_delay_s=8, is_large=False))
    ticks = list(takewhile(lambda tick: tick[0] <= end_ms, schedule(traffic, newest_ms, start_ms)))
    assert all(event.time_ms <= due_ms for due_ms, events in ticks for event in events)
    return [event for _, events in ticks for event in events]


def simulate(service, *flags):
    command = [FIFOJOIN, "simulate", service.job_file(), *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_two_loggers_agree_on_the_traffic_and_one_that_was_down_catches_up():
    both = scheduled({"features": None, "actions": None}, START_MS)
    assert len({event.visit.key for event in both}) == 1000
    assert scheduled({"features": None}, START_MS) == [e for e in both if e.side == "features"]
    before = scheduled({"actions": None}, START_MS, START_MS + 10_000)
    after = scheduled({"actions": before[-1].time_ms}, START_MS + 15_000)
    assert before + after == [event for event in both if event.side == "actions"]


@pytest.mark.xdist_group("kafka")
def test_simulation_goes_only_to_a_job_that_reads_it_and_never_among_real_records(broker, tmp_path):
    service, cluster = Service(broker, tmp_path), Cluster({"bootstrap.servers": broker.address})
    unreadable = simulate(service, "--duration", "1s")
    assert unreadable.returncode == 2
    assert "cannot read the simulated records" in unreadable.stderr
    assert not cluster.topic(service.topics["features"])

    service.settings["features"]["key"] = service.settings["actions"]["key"] = "request_id"
    service.create_topics()
    service.send("actions", [{"request_id": "real"}])
    refused = simulate(service, "--duration", "1s")
    assert refused.returncode == 1
    assert "holds records that were not simulated" in refused.stderr
    assert cluster.bounds(service.topics["features"], [0]) == {0: (0, 0)}
