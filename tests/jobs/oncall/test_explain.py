import random

import pytest

from jobs.explain.command import explain
from pipeline.errors import UsageError
from tests.jobs.oncall.watched import T, action, request

pytestmark = pytest.mark.xdist_group("kafka")

RULES = {
    "sampled": {"negative_rate": 0.5, "exposure": "view", "correct_until": "20s"},
    "on_action": {"emit": "on_action"},
}


@pytest.mark.parametrize("rules", RULES)
def test_every_key_is_explained_as_the_job_treated_it(service, rules):
    dice, keys = random.Random(3), [f"k{number}" for number in range(10)]
    service.create_topics(2)
    service.settings["join"] |= RULES[rules]
    service.settings["features"]["items"] = "items"
    service.settings["actions"] |= {"item": "item", "type": "event", "id": "id"}
    service.settings["labels"] = {"click": {"on": "click"}}
    service.send("features", [request(key, items=["x", "y"]) for key in keys])
    delays_ms = [-1001, -1000, 0, 5000, 10_000, 10_001, 20_000, 20_001]
    for ms in delays_ms:
        details = {"event": ["click", "view", "view", "scroll"], "item": "xxyyz", "id": range(6)}
        service.send(
            "actions", [action(key, ms, **{n: dice.choice(v) for n, v in details.items()}) for key in keys]
        )
    service.run("--close-windows")
    stories = [explain(service.job_file(), key, seconds=600) for key in keys]
    told = [
        (s.key.encode(), e.item.encode(), e.labels["click"], e.weight) for s in stories for e in s.examples
    ]
    written = [(e["join_key"], e["join_item"], e["click"], e["sample_weight"]) for e in service.examples()]
    assert sorted(told) == sorted(written)
    # A note or another state would show that the rerun disagrees with the output.
    assert ({e.state for s in stories for e in s.examples}, [n for s in stories for n in s.notes]) == (
        {"published"},
        [],
    )
    counts = service.ask("status")["counts"]
    outcomes = [a.outcome.replace("after_close", "joined") for story in stories for a in story.actions]
    assert len(outcomes) == counts["actions.read"]
    assert {o: outcomes.count(o) for o in outcomes} == {o: counts.get(f"actions.{o}") for o in outcomes}
    left_out = [item for s in stories for item in s.requests[0].left_out.get("sampled_out", ())]
    assert len(left_out) == counts.get("subjects.sampled_out", 0)


def test_it_tells_what_timing_did_and_what_is_still_to_come(service):
    service.create_topics()
    service.settings["store"] |= {"ttl": "1h", "index": ["text"]}
    service.send("features", [request("slow")])
    service.pass_time(60_000)
    service.run()
    service.send("actions", [action("slow", 500), action("orphan", 60_000)])
    service.send("features", [request("[red]\x1b'\n", 60_000)])
    service.run()
    service.send("actions", [action("later-60000-0", 61_000)])
    service.send("features", [request("fresh", 61_000)])
    assert "No commit has covered the request yet" in service.command("explain", "fresh")
    text = service.command("explain", "slow")
    assert "It became 1 negative example" in text
    assert "1 came after the window had closed" in text
    assert "Waiting for it: 1 action" in service.command("explain", "orphan")
    assert "Kafka has no request with this key" in service.command("explain", "unknown")
    story = service.ask("explain", "later-60000-0", "--at", str(T))
    assert [a["is_committed"] for a in story["actions"]] == [True, False]
    assert [(e["labels"], e["state"]) for e in story["examples"]] == [({"click": 1}, "forecast")]
    assert r"""Key "[red]\x1b'\n" """ in service.command("explain", "[red]\x1b'\n")
    with pytest.raises(UsageError, match="is not a time"):
        service.command("explain", "slow", "--at", "teatime")
