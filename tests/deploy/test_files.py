"""What can be checked of deploy/ and docker-compose.yml without running them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from devtools import kafka, prometheus
from pipeline.job import load_job
from tests.conftest import require
from tests.deploy.stack import ROOT, SERVICES

DEPLOY = ROOT / "deploy"


def load(path):
    return yaml.safe_load((DEPLOY / path).read_text())


@pytest.mark.parametrize(
    "command", ["check config prometheus.yml", "check config compose.yml", "test rules tests.yml"]
)
def test_promtool_passes(command):
    require(prometheus.missing_tools())
    *verb, file = command.split()
    assert "SUCCESS" in prometheus.promtool(*verb, DEPLOY / "prometheus" / file)


def test_every_alert_says_what_to_do_and_has_a_test_and_a_place_in_the_docs():
    tests, docs = ((ROOT / name).read_text() for name in ("deploy/prometheus/tests.yml", "docs/alerts.md"))
    for group in load("prometheus/alerts.yml")["groups"]:
        for rule in group["rules"]:
            assert set(rule["annotations"]) == {"summary", "action"}
            assert f'alertname="{rule["alert"]}"' in tests
            assert f"`{rule['alert']}`" in docs


def test_docker_compose_accepts_the_file():
    require(None if shutil.which("docker-compose") else "docker-compose not found on PATH")
    done = subprocess.run(
        ["docker-compose", "--profile", "serve", "config"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(yaml.safe_load(done.stdout)["services"]) >= {"kafka", "worker-1", "serve", "grafana"}


def test_compose_pins_its_images_publishes_on_loopback_and_mounts_files_that_exist():
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{kafka.VERSION}"
    for service in SERVICES.values():
        assert "build" in service or re.fullmatch(r".+:v?\d+\.\d+\.\d+", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert all((ROOT / v.split(":")[0]).exists() for v in service["volumes"] if v.startswith("./"))


def test_grafana_is_provisioned_with_the_dashboard_and_the_compose_files_prometheus():
    [source] = load("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == "http://prometheus:9090"
    assert "--web.listen-address=0.0.0.0:9090" in SERVICES["prometheus"]["command"]
    [provider] = load("grafana/provisioning/dashboards/fifojoin.yml")["providers"]
    assert f"./deploy/grafana/dashboards:{provider['options']['path']}:ro" in SERVICES["grafana"]["volumes"]
    panels = json.loads((DEPLOY / "grafana/dashboards/fifojoin.json").read_text())["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)


def test_stateful_set_keeps_the_store_on_its_claim_and_probes_the_jobs_port(monkeypatch):
    monkeypatch.setenv("KAFKA", "127.0.0.1:9092")
    monkeypatch.setenv("OUTPUT", "s3://bucket/prefix")
    job = load_job(DEPLOY / "kubernetes/job.toml")
    _, stateful_set = yaml.safe_load_all((DEPLOY / "kubernetes/statefulset.yaml").read_text())
    [worker] = stateful_set["spec"]["template"]["spec"]["containers"]
    [claim] = stateful_set["spec"]["volumeClaimTemplates"]
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in worker["volumeMounts"]}
    assert job.store.path == mounts[claim["metadata"]["name"]]
    assert Path(worker["command"][-1]) == mounts["job"] / "job.toml"
    assert worker["ports"] == [{"name": "metrics", "containerPort": job.metrics.port}]
    assert job.metrics.host == "0.0.0.0"
