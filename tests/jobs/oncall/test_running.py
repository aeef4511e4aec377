"""All the commands beside a running job, for each kind of output and with routing."""

import json

import pytest

from jobs.evidence.commits import last_entries, totals
from pipeline.job import load_job
from tests.jobs.oncall.watched import MEND, T, action, request, timeless
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("kafka")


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
    job.send("features", [timeless("timeless")])
    job.send("actions", [action("clicked", 2000), action("bad", 3000), action("plain", hour + 500)])
    job.send("actions", [timeless("timeless", 1000)])
    job.pass_time(3 * hour)
    job.send("features", [request("open", 3 * hour + 1), request("too new", 3 * hour + 1, ts="never")])
    process, loaded = job.start(), load_job(job.job_file())

    def is_settled():
        entries = last_entries(loaded).values()
        counts = totals(entries)
        is_done = (counts["features.read"], counts["actions.read"], counts["windows.closed"]) == (39, 36, 3)
        return is_done and all(entry.position.horizon_ms > T + hour for entry in entries)

    eventually(is_settled, 120)
    report = job.ask("status")
    assert (report["state"], report["workers"], report["open_windows"]) == ("running", 1, 33)
    assert report["lag"]["features"]["records"] == 0
    assert [report["counts"][f"examples.{kind}"] for kind in ("positive", "negative")] == [1, 1]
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
    # While it runs, they are reported only as long as the commit log reaches back to them.
    assert "rejects" in [problem["code"] for problem in job.ask("status")["problems"]]
    assert job.labels() == [("clicked", 1), ("plain", 0)]
