"""All the commands beside a running job, for each kind of output and with routing."""

import json

import pytest

from tests.jobs.oncall.watched import T, action, request
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("kafka")

MEND = """
def f(side, payload):
    return payload.replace(b'"when"', b'"ts"').replace(b"1.5", b'"mended"')
"""


@pytest.fixture(params=["folder", "s3", "topic", "routed"])
def job(request, service):
    service.create_topics(2)
    if request.param == "s3":
        server = request.getfixturevalue("s3")
        server.create_bucket("oncall")
        service.write_to_s3(server, "oncall")
    elif request.param == "topic":
        service.write_to_topic()
    elif request.param == "routed":
        service.settings["actions"]["route"] = True
    service.settings["join"] |= {"window": "1h"}
    return service


def test_an_operator_finds_a_fault_and_replays_it_while_the_job_runs(job):
    hour = 3_600_000
    job.send(
        "features", [request("clicked"), request("plain"), request("bad", text=1.5), request("clicked", 5)]
    )
    job.send("features", [{"key": "timeless", "when": T}])
    job.send("actions", [action("clicked", 2000), action("bad", 3000), action("plain", hour + 500)])
    job.send("actions", [{"key": "timeless", "when": T + 1000}])
    job.pass_time(3 * hour)
    job.send("features", [request("open", 3 * hour + 1), request("too new", 3 * hour + 1, ts="never")])
    process = job.start()

    def settled():
        report = job.ask("status")
        counts = report["counts"]
        is_read = (counts.get("features.read"), counts.get("actions.read")) == (39, 36)
        is_past = all((partition["horizon_ms"] or 0) > T + hour for partition in report["partitions"])
        return is_read and is_past and counts.get("windows.closed") == 3 and report

    report = eventually(settled)
    assert (report["state"], report["workers"], report["open_windows"]) == ("running", 1, 33)
    assert report["lag"]["features"]["records"] == 0
    assert [report["counts"][f"examples.{kind}"] for kind in ("positive", "negative")] == [1, 1]
    assert "rejects" in [problem["code"] for problem in report["problems"]]
    assert f"{job.name}: running on 1 worker" in job.command("status")

    story = job.ask("explain", "clicked")
    assert [r["outcome"] for r in story["requests"]] == ["request", "duplicate"]
    assert [(a["delay_ms"], a["outcome"]) for a in story["actions"]] == [(2000, "joined")]
    assert [(e["labels"], e["state"]) for e in story["examples"]] == [({"click": 1}, "published")]
    assert "1 outside the window" in job.command("explain", "plain")
    assert "The window is open" in job.command("explain", "open")
    assert 'was rejected as invalid: field "text"' in job.command("explain", "bad")

    listed = [json.loads(line) for line in job.command("rejects", "--json").splitlines()]
    assert len(listed) == 4
    assert "1 reject in" in job.command("rejects", "--match", "never")
    assert "4 rejects in" in job.command("rejects")

    assert job.replay() == {("features", "still_invalid"): 3, ("actions", "still_invalid"): 1}
    fix = ("--fix", job.function(MEND))
    mended = {("features", "replayed"): 2, ("actions", "with_request"): 1, ("features", "still_invalid"): 1}
    assert job.replay(*fix, "--dry-run") == mended
    assert job.replayed_labels() == []
    assert job.replay(*fix) == mended
    assert job.replay(*fix)["features", "done_before"] == 2
    assert job.replayed_labels() == [("bad", 1), ("timeless", 1)]
    assert "`fifojoin replay` has written" in job.command("explain", "bad")
    assert process.stop() == 0
    assert job.labels() == [("clicked", 1), ("plain", 0)]
