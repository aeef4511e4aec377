"""The join's side of routing, under routers that repeat themselves and overlap."""

import json
import random
import shutil

import pytest
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.join.clock import NEVER
from pipeline.model import Record
from pipeline.routing.envelope import SOURCE, Mark, heartbeat_header, source_header
from pipeline.worker.idleness import Idleness
from tests.rig import HOUR, MINUTE, SECOND, T, make_job


@pytest.fixture
def job(tmp_path):
    plain = make_job(tmp_path, labels={"click": {"aggregate": "count"}})
    return replace(plain, actions=replace(plain.actions, source_topic="actions"))


def action(source, offset, key, time_ms):
    return json.dumps({"key": key, "ts": time_ms}).encode(), source_header(source, offset)


def heartbeat(source, offset, clock_ms, whole_from_ms=NEVER, sources=2):
    return None, heartbeat_header(sources, [Mark(source, offset, clock_ms, clock_ms, whole_from_ms)])


def deliver(rig, *messages):
    log = rig.logs["actions"]
    log += [Record(len(log) + n, None, None, value, [header]) for n, (value, header) in enumerate(messages)]
    rig.send("actions")


def test_window_waits_for_the_slowest_source(rig, job):
    joined = rig(job).claim()
    joined.send("features", {"key": "a", "ts": T})
    deliver(joined, *(action(0, n, f"~{n}", T + HOUR) for n in range(9)), heartbeat(0, 9, T + HOUR))
    assert joined.labels() == []
    deliver(joined, action(1, 0, "a", T), heartbeat(1, 1, T + HOUR))
    assert joined.labels() == [("a", 1)]


@pytest.mark.parametrize("seed", range(10))
def test_each_action_counts_once_whatever_routers_and_workers_repeat(rig, job, seed):
    dice = random.Random(seed)
    logs = [[(dice.choice("abc"), T + n * SECOND) for n in range(40)] for _ in range(2)]
    joined = rig(job).claim()
    joined.send("features", *({"key": key, "ts": T} for key in "abc"))
    routers = [[source, 0] for source in range(2)]  # each one's source, and its next offset
    while routers:
        router = dice.choice(routers)
        source, offset = router
        if offset == len(logs[source]):
            routers.remove(router)
            deliver(joined, heartbeat(source, offset, T + HOUR))
            continue
        deliver(joined, action(source, offset, *logs[source][offset]))
        router[1] += 1
        if dice.random() < 0.1 and len(routers) < 4:  # Its successor starts at a committed offset.
            routers.append([source, dice.randint(max(0, offset - 5), offset)])
        if dice.random() < 0.05:
            joined.commit()
        elif dice.random() < 0.02:
            joined.close()
            shutil.rmtree(job.store.path)
            joined = rig(job).claim(joined.logs)
    keys = [key for log in logs for key, _ in log]
    assert sorted(joined.labels()) == [(key, keys.count(key)) for key in "abc"]
    assert joined.position.counts["actions.read"] == 80


def test_requests_whose_actions_the_router_has_skipped_get_no_example(rig, job):
    joined = rig(job).claim()
    joined.send("features", {"key": "old", "ts": T}, {"key": "new", "ts": T + 2 * MINUTE})
    deliver(joined, heartbeat(0, 7, NEVER, T + MINUTE), heartbeat(1, 9, T + MINUTE))
    deliver(joined, heartbeat(1, 5, NEVER, T + HOUR))  # This router began at what has come already.
    deliver(joined, heartbeat(0, 7, T + HOUR), heartbeat(1, 9, T + HOUR))
    assert joined.labels() == [("new", 0)]


@pytest.mark.parametrize(("unrouted", "due"), [(0, [("a", 0)]), (1, [])])
def test_source_with_no_actions_follows_the_others_unless_the_router_is_behind(rig, job, unrouted, due):
    joined, idleness = rig(job).claim(), Idleness(job)
    joined.send("features", {"key": "a", "ts": T})
    deliver(joined, heartbeat(1, 0, NEVER))
    for second in range(20):
        deliver(joined, heartbeat(0, second, T + second * MINUTE * 2))
        ends = {"features": {0: 1}, "actions": {0: second + 1, 1: unrouted}}
        idleness.update(ends, second, [joined.partition], joined.now_ms)
    assert joined.labels() == due


def test_unknown_routing_format_is_refused_by_name(rig, job):
    with pytest.raises(Failure, match="routing format 2"):
        deliver(rig(job).claim(), (b"{}", (SOURCE, b"\x02")))
