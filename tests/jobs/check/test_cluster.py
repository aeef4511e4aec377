import json
import subprocess
import sys

import pytest
from confluent_kafka.admin import AdminClient

from tests.jobs.logs import clicks, fifojoin, publish, tree

pytestmark = pytest.mark.xdist_group("kafka")


def test_check_creates_no_topic_group_or_folder(broker, job_file, tmp_path):
    features, actions = clicks(4000)
    publish(broker, "check-sound-features", features)
    publish(broker, "check-sound-actions", actions)
    path = job_file(
        ('"1m"', '"1m"\noutput.topic = "check-sound-out"'), name="check-sound", address=broker.address
    )
    admin = AdminClient({"bootstrap.servers": broker.address})

    def state():
        groups = {group.group_id for group in admin.list_consumer_groups().result(10).valid}
        return set(admin.list_topics(timeout=10).topics) - {"__consumer_offsets"}, groups, tree(tmp_path)

    before = state()
    run = fifojoin("check", path, "--records", 1000)

    assert run.text.endswith("The job can run."), run.raw
    assert state() == before
    assert "A sample of 1,000 records" in run.text
    assert "100% of actions find their features" in run.text
    stored_bytes = sum(len(json.dumps(row)) + 100 for row in features + actions)
    rate = int(run.text.partition(" bytes/s kept for 2m")[0].split()[-1])
    assert rate == pytest.approx(stored_bytes / 4000, rel=0.05)


def test_two_partitioners_fail_and_disorder_is_measured(broker, job_file):
    features, actions = clicks()
    publish(broker, "check-apart-features", features[:100] + features[110:350] + features[100:110])
    publish(broker, "check-apart-actions", actions, partitioner="murmur2_random")
    run = fifojoin("check", job_file(name="check-apart", address=broker.address))
    assert run.status == 1
    assert "of actions are not in their request's partition" in run.text
    assert "2.86% of the features are out of order by more than the grace of 30s" in run.text
    assert 'Set grace = "5m"' in run.text


def test_job_may_go_on_from_its_output_unless_its_window_has_changed(broker, job_file):
    for side, rows in zip(("features", "actions"), clicks(), strict=True):
        publish(broker, f"check-again-{side}", rows)
    where = {"name": "check-again", "address": broker.address}
    path = job_file(('"1m"', '"1m"\nmetrics.listen = "127.0.0.1:0"'), **where)
    program = [sys.executable, "-c", "from jobs.cli import main; main()"]
    subprocess.run([*program, "run", path, "--stop-at-end"], check=True, capture_output=True)

    assert "after 400 feature records" in fifojoin("check", path).text
    run = fifojoin("check", job_file(('"1m"', '"2m"'), **where))
    assert run.status == 1
    assert "join.window is 120000ms" in run.text
