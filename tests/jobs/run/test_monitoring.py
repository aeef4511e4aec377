"""What a running job tells Prometheus, its supervisor and a collector of logs."""

import json
import logging
import re
import urllib.request
from pathlib import Path
from urllib.error import HTTPError

import pytest

from jobs.run.logs import _Text
from pipeline.metrics.catalogue import HISTOGRAMS, catalogue
from tests.rig import make_job
from tests.service import eventually, now_ms

pytestmark = pytest.mark.xdist_group("kafka")

T = 1_767_225_600_000


def answer(url):
    try:
        with urllib.request.urlopen(url, timeout=30) as reply:
            return reply.status
    except HTTPError as error:
        return error.code


def test_metrics_of_all_workers_are_on_one_port(service):
    service.create_topics(2)
    service.settings["join"] |= {"emit": "on_action", "window": "1h"}
    process = service.start("--workers", "2")
    eventually(lambda: answer(f"{process.url}/readyz") == 200)
    service.send("features", [{"key": n, "ts": T} for n in range(40)])
    eventually(lambda: process.metric("fifojoin_records_total", side="features") >= 40)
    eventually(lambda: process.metric("fifojoin_uncommitted_seconds") == 0)
    service.send("actions", [{"key": n, "ts": T + 3000} for n in range(40)])
    # Work that a rebalance has done again counts again.
    eventually(lambda: process.metric("fifojoin_example_age_seconds_count") >= 40)
    assert process.metric("fifojoin_action_delay_seconds_bucket", le="2.0") == 0
    assert process.metric("fifojoin_action_delay_seconds_bucket", le="5.0") >= 40
    assert process.metric("fifojoin_example_age_seconds_bucket", le="604800.0") == 0
    assert process.metric("fifokv_lookup_duration_seconds_count") >= 40
    assert process.metric("fifojoin_commit_duration_seconds_count") > 0
    eventually(lambda: process.metric("fifojoin_lag_seconds") == 0)
    assert T <= 1000 * process.metric("fifojoin_clock_timestamp_seconds", side="actions") < T + 3_600_000
    assert process.metric("fifojoin_needed_retention_seconds", side="features") >= 3602
    assert process.metric("fifojoin_topic_retention_seconds", side="features") > 3602
    assert answer(f"{process.url}/healthz") == 200
    assert process.stop() == 0
    lines = [json.loads(line) for line in process.lines]
    assert {line.get("source") for line in lines} <= {None, "Worker 0", "Worker 1"}
    assert [line["level"] for line in lines if "is this worker's" in line["message"]][:1] == ["info"]


def test_logger_that_changes_its_partitioner_stops_the_running_job(service):
    service.create_topics(4)
    service.settings["join"]["window"] = "1h"
    process = service.start()
    keys = [f"request-{n}" for n in range(300)]
    service.send("features", [{"key": key, "ts": now_ms()} for key in keys])
    service.send("actions", [{"key": key, "ts": now_ms()} for key in keys[:100]])
    eventually(lambda: process.metric("fifojoin_outcomes_total", outcome="joined") == 100)
    for key in keys[100:]:
        service.producer.produce(
            service.topics["actions"], json.dumps({"key": key, "ts": now_ms()}), partition=0
        )
    service.producer.flush()
    assert process.wait() == 1
    assert "would not meet.\nSet route = true under [actions]. Then start a new job" in process.log
    assert service.labels() == []


def test_every_metric_is_documented(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "metrics.md").read_text()
    names = {family.name for family in catalogue(make_job(tmp_path))} | set(HISTOGRAMS)
    assert set(re.findall(r"`(fifo(?:join|kv)_\w+)`", page)) == names


def test_text_in_a_log_line_cannot_forge_another():
    record = logging.makeLogRecord({"msg": "key %s", "args": ("é\n2027 ERROR \x1b[2J",), "levelname": "INFO"})
    assert _Text().format(record).endswith(" INFO key é\\n2027 ERROR \\x1b[2J")
