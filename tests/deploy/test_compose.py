"""The compose file's services, running, under a real Prometheus. Grafana is left out."""

import json
import math
import re
import shutil
from contextlib import closing

import pytest
import redis

from devtools import prometheus
from tests.conftest import require
from tests.deploy.stack import ROOT, Stack, hastened
from tests.output import read_examples
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("compose")

WORKERS = ("worker-1", "worker-2")
PASSWORD = "dummy"


@pytest.fixture(scope="module")
def stack(java, tmp_path_factory):
    require(prometheus.missing_tools())
    require(None if shutil.which("wget") else "wget not found on PATH: Prometheus's health check runs it")
    with closing(Stack(tmp_path_factory.mktemp("compose"), FIFOKV_PASSWORD=PASSWORD)) as stack:
        stack.up("prometheus", "feature-logger", "action-logger", *WORKERS, "trainer")
        for name in ("prometheus", *WORKERS):
            stack.await_health(name)
        yield stack


@pytest.fixture
def server(stack):
    return prometheus.Prometheus(stack.address("prometheus", 9090))


def test_workers_share_the_partitions_and_serve_metrics_that_promtool_passes(stack, server):
    eventually(lambda: server.values('fifojoin_partitions{role="live"}') == [2, 2], 120)
    for name in WORKERS:
        metrics = prometheus.get(f"http://{stack.address(name, 9464)}/metrics")
        assert "fifojoin_records_total" in metrics
        prometheus.promtool("check", "metrics", text=metrics)


def test_stopping_the_action_logger_fires_its_alert_until_it_is_back(stack, server):
    def alert(state):
        rule = server.rules()["FifojoinActionLoggerSilent"]
        return rule if rule["state"] == state else None

    eventually(lambda: sum(server.values('fifojoin_outcomes_total{outcome="joined"}')) and alert("inactive"))
    stack.stop("action-logger")
    [firing] = eventually(lambda: alert("firing"), 120)["alerts"]
    assert firing["annotations"]["summary"] == "simulated gets features but no actions."
    assert "Bring the action logger back" in firing["annotations"]["action"]
    stack.up("action-logger")
    eventually(lambda: alert("inactive"), 120)


def test_every_query_of_the_dashboard_returns_numbers(server):
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/fifojoin.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    empty = {query.replace("$name", "simulated").replace("$__rate_interval", "10h") for query in queries}
    assert len(empty) > 30

    def has_numbers(query):
        values = server.values(hastened(query))
        return values and all(map(math.isfinite, values))

    def all_have():
        empty.difference_update(list(filter(has_numbers, empty)))
        return not empty

    try:
        eventually(all_have, 120)
    finally:
        print("No data:", empty)
    eventually(lambda: min(server.values("name:fifojoin_join:ratio_rate5m"), default=0) > 0.8, 120)
    eventually(lambda: all(rule["health"] == "ok" for rule in server.rules().values()))


def test_every_series_that_a_rule_selects_exists(server):
    """A misspelt name or label would only keep an alert quiet."""
    queries = " ".join(rule["query"] for rule in server.rules().values())
    selectors = set(re.findall(r"(?<![\w:\"])(?:fifo|process_|name\w*:)[\w:]+(?:\{.*?\})?", queries))
    assert len(selectors) > 20
    assert [one for one in selectors if not server.values(f"last_over_time({one}[1h])")] == []


def test_serve_profile_gives_redis_clients_the_record_of_an_example(stack):
    stack.up("serve")
    stack.await_health("serve")
    key = eventually(lambda: read_examples(stack.volume("out")))[0]["join_key"].decode()
    with redis.from_url(f"redis://:{PASSWORD}@{stack.address('serve', 6379)}") as client:
        assert json.loads(client.get(key))["request_id"] == key
    stack.stop("serve")


def test_trainer_learns_from_the_workers_output_and_exports_when_stopped(stack):
    eventually(lambda: "AUC" in stack.log("trainer"), 240)
    stack.stop("trainer")
    assert list(stack.volume("model").glob("export/*/saved_model.pb"))
    examples = read_examples(stack.volume("out"))
    assert len({example["join_key"] for example in examples}) == len(examples)
    assert {example["click"] for example in examples} == {0, 1}
