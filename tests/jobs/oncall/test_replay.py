"""A replay adds the examples that rejects have cost, and never one that exists."""

import shutil

import pytest

from jobs.rejects.writing import Writer
from pipeline.errors import Failure, UsageError
from pipeline.output.files import FileDestination
from tests.jobs.oncall.watched import MEND, T, action, request, timeless

pytestmark = pytest.mark.xdist_group("kafka")

HOUR = 3_600_000


@pytest.fixture
def fix(service):
    service.create_topics()
    return "--fix", service.function(MEND)


def test_a_request_that_was_logged_twice_gets_one_example(service, fix):
    joined_retry = [timeless("a"), request("a", 5)]
    refused_retry = [request("b", text=1.5), request("b", 5)]  # The job takes the second for a duplicate.
    both_rejected = [timeless("c"), timeless("c", 5)]
    service.send("features", joined_retry + refused_retry + both_rejected)
    service.send("actions", [action("b", 100), timeless("a", 100)])
    service.run("--close-windows")
    assert service.labels() == [("a", 0)]
    shutil.rmtree(service.folder / "out/examples")  # as a trainer might, once it has read them
    assert service.replay(*fix) == {
        ("features", "replayed"): 2,
        ("features", "done_before"): 2,
        ("actions", "window_closed"): 1,
    }
    assert service.replayed_labels() == [("b", 1), ("c", 0)]
    # Neither another fix nor the loss of the examples makes a record new again.
    other = service.function(MEND.replace("return payload", "return payload.replace(b'\"b\"', b'\"z\"')"))
    assert service.ask("replay", "--fix", other)["examples"] == 0
    shutil.rmtree(service.folder / "out/replayed/examples")
    assert service.ask("replay", *fix)["examples"] == 0


def test_a_request_waits_until_the_job_can_no_longer_write_it(service, fix):
    service.send("features", [request("ok"), timeless("resent"), timeless("lost")])
    service.run()
    assert service.replay(*fix) == {("features", "not_yet"): 2}
    service.send("features", [request("resent")])
    service.send("actions", [action("lost", 500)])
    service.pass_time(HOUR)
    service.run()
    assert service.replay(*fix)["features", "done_before"] == 1
    assert (service.labels(), service.replayed_labels()) == ([("ok", 0), ("resent", 0)], [("lost", 1)])


def test_on_action_a_request_that_failed_halfway_gets_only_its_missing_examples(service, fix):
    service.settings["join"]["emit"] = "on_action"
    fails = f"def f(e):\n    assert e['join_action_time_ms'] != {T + 200}\n    return e"
    service.settings["output"]["transform"] = service.function(fails)
    service.send("features", [request("a"), request("b"), request("twice"), request("twice", 9000)])
    service.send("actions", [timeless("twice", 15_000)])  # Only the duplicate's window would have it.
    service.send(
        "actions", [*(action("a", ms) for ms in (100, 200, 300)), action("b", 50), timeless("b", 60)]
    )
    service.run("--close-windows")
    del service.settings["output"]["transform"]
    for _ in range(2):
        service.replay(*fix)
    with service.replayed():
        examples = service.examples()
    times = sorted((e["join_key"], e["join_action_time_ms"] - T) for e in examples + service.examples())
    assert times == [(b"a", 100), (b"a", 200), (b"a", 300), (b"b", 50), (b"b", 60)]


def test_a_mended_action_corrects_a_negative_once(service, fix):
    service.settings["join"]["correct_until"] = "1m"
    service.settings["features"]["items"] = "items"
    service.settings["actions"]["item"] = "item"
    service.send("features", [request("a", items=["x", "y", "z"])])
    mended = [timeless("a", ms, item=item) for ms, item in enumerate("xxy")]
    service.send("actions", [action("a", 100, item="y"), *mended])
    service.run("--close-windows")
    assert service.replay(*fix) == {("actions", "replayed"): 1, ("actions", "window_closed"): 2}
    assert service.ask("replay", *fix)["examples"] == 0
    with service.replayed():
        assert [(e["join_item"], e["join_correction"]) for e in service.examples()] == [(b"x", b"click")]
    headline, *_, misses = service.ask("explain", "a")["verdict"]
    assert headline == "`fifojoin replay` has written 1 correction for it."
    assert misses == "Actions that did not count in the job: 2 rejected as invalid."


def test_an_action_is_blamed_on_a_closed_window_only_if_it_had_one(service, fix):
    service.send("features", [timeless("a"), request("b", text=1.5), request("ok")])
    service.send("actions", [action("a", 100), action("orphan", 100)])
    service.pass_time(HOUR)
    service.run()
    # These come when the job has forgotten their requests, so it rejects them as no_features too.
    service.send("actions", [action("b", 100), action("ok", 100)])
    service.run()
    assert service.replay("--dry-run") == {
        ("features", "still_invalid"): 2,
        ("actions", "no_request"): 3,
        ("actions", "window_closed"): 1,
    }
    assert service.replay(*fix) == {
        ("features", "replayed"): 2,
        ("actions", "with_request"): 2,
        ("actions", "no_request"): 1,
        ("actions", "window_closed"): 1,
    }
    story = service.ask("explain", "a")
    headline, reject = story["verdict"]
    assert headline == "`fifojoin replay` has written 1 positive example for it."
    assert reject.startswith("In the job itself: The feature record was rejected as invalid")
    assert [logged["is_replayed"] for logged in story["requests"] + story["actions"]] == [True, True]
    assert [(e["labels"], e["state"]) for e in story["examples"]] == [({"click": 1}, "replayed")]
    assert f"\nin {story['examples'][0]['place']}\n" in service.command("explain", "a", columns=30)
    assert str(service.folder / "out/replayed") in service.command("replay", columns=30)
    assert "replay" not in " ".join(service.ask("explain", "ok")["verdict"])


def test_a_replay_that_dies_or_is_overtaken_doubles_nothing(service, fix, monkeypatch):
    service.send("features", [request("ok"), timeless("a"), timeless("b")])
    service.run("--close-windows")
    commit, publish = Writer.commit, FileDestination.publish

    def die_before_publishing(destination, entry):
        if entry.files:
            raise OSError("the disk has gone")
        publish(destination, entry)

    def be_overtaken(writer):
        monkeypatch.setattr(Writer, "commit", commit)
        with monkeypatch.context() as dying, pytest.raises(Failure, match="the disk has gone"):
            dying.setattr(FileDestination, "publish", die_before_publishing)
            service.replay(*fix)
        commit(writer)

    monkeypatch.setattr(Writer, "commit", be_overtaken)
    with pytest.raises(Failure, match="Another replay"):
        service.replay(*fix)
    assert service.replayed_labels() == []
    assert service.replay(*fix) == {("features", "done_before"): 2}
    assert service.replayed_labels() == [("a", 0), ("b", 0)]


def test_what_cannot_be_replayed_safely_is_refused(service, fix):
    service.send("features", [timeless("gone"), request("ok"), timeless("a")])
    service.send("actions", [action("a", 100), action("ok", 200)])
    service.pass_time(5 * HOUR)
    service.run()
    with pytest.raises(UsageError, match="--fix absent:f cannot be imported"):
        service.replay("--fix", "absent:f")
    with pytest.raises(Failure, match="--fix raised ZeroDivisionError"):
        service.replay("--fix", service.function("def f(side, payload): 1 / 0"))
    output = service.settings["output"]
    service.settings["output"] = output | {
        "transform": service.function("def f(e): return e | {'join_key': 'x'}")
    }
    with pytest.raises(Failure, match="changes join_key"):
        service.replay(*fix)
    service.settings["output"] = output | {"retention": "2h"}
    assert service.replay(*fix)["features", "output_deleted"] == 2
    service.delete_before("features", 1)
    service.delete_before("actions", 1)
    verdicts = service.replay(*fix)
    assert (verdicts["features", "deleted"], verdicts["features", "actions_deleted"]) == (1, 1)
    assert service.replayed_labels() == []
