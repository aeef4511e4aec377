"""Each problem that `status` names, and its nearest healthy case, from figures alone."""

import re
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from jobs.status.command import reports_of
from jobs.status.diagnosis import diagnose
from jobs.status.report import Lag, Partition, Progress, Recent, Report
from jobs.status.view import render
from pipeline.job.load import parse_job
from tests.output import toml

NOW, MINUTE, HOUR, GIB = 1_767_225_600_000, 60_000, 3_600_000, 2**30
SETTINGS = {
    "name": "ctr",
    "join": {"window": "30m", "grace": "30s"},
    "labels": {"click": {}},
    "output": {"path": "out", "roll": "1m"},
}
PATIENCE = 4 * MINUTE  # three rolls and a minute


def counts(features=1000, read=None, **actions):
    named = {f"actions.{outcome}": count for outcome, count in actions.items()}
    return {"features.read": features, "actions.read": read or sum(actions.values()), **named}


def lately(**details):
    return {"recent": Recent(300, counts(**details))}


def behind(ms, margin_ms=None):
    return Lag(500, NOW - ms, ms, margin_ms)


def report_with(features=None, actions=None, second=None, lag=None, **changes):
    """A healthy job of two partitions. The logs' changes are made in both, and `second` in one."""
    log = Progress(
        read=500, offset=500, replay_offset=200, clock_ms=NOW, newest_ms=NOW, oldest_offset=0, lag=0
    )
    logs = replace(log, **features or {}), replace(log, **actions or {})
    first = Partition(0, "running", "w0", 9, NOW, 0, 0, NOW - 9 * HOUR, NOW - HOUR, *logs)
    healthy = Report(
        job="ctr",
        output="out",
        time_ms=NOW,
        state="running",
        counts=counts(10_000, joined=5000),
        recent=Recent(300, counts(joined=500)),
        lag={"features": Lag(0), "actions": Lag(0)} | (lag or {}),
        partitions=[first, replace(first, partition=1, owner="w1", **second or {})],
    )
    report = replace(healthy, **changes)
    report.lag = {name: lag for name, lag in report.lag.items() if lag}
    return report


STOPPED = {"state": "stopped"}
WAITING = {"features": {"lag": 250}, "lag": {"features": Lag(500, NOW - HOUR, 0)}}
IDLE = {"second": {"commit_ms": NOW - HOUR}}
NOTHING = {"read": 0, "newest_ms": None}
NO_ACTIONS = {"actions": NOTHING, "counts": counts(), "recent": None}
OLD_ACTIONS = {"actions": {"newest_ms": NOW - HOUR}}

# What is changed, and then each problem as "level code: a part of its text or its fix".
CASES = {
    "healthy": ({},),
    "new": ({"state": "new", "partitions": []}, "warning new: out has no commits"),
    "backfill under way": ({"is_backfill": True}, "warning unfinished: has not committed"),
    "backfill done": ({"is_backfill": True, "state": "complete"},),
    "stopped with nothing to read": (STOPPED,),
    "stopped and behind": (STOPPED | {"lag": {"actions": behind(HOUR)}}, "warning stopped: 500 offsets"),
    "worker died": ({"second": {"state": "abandoned"}}, "error abandoned: partition 1:"),
    "taking over": ({"second": {"state": "moving"}}, "warning moving: partition 1."),
    "released": ({"second": STOPPED, "unclaimed": [2]}, "warning unowned: partitions 1, 2."),
    "many unclaimed": ({"unclaimed": list(range(2, 12))}, "warning unowned: 8, 9 and 2 more"),
    "unread deleted": ({"actions": {"oldest_offset": 501}}, "error data_lost: actions of partitions 0, 1"),
    "unread deleted after only rejects": (
        {"actions": {"oldest_offset": 501, "newest_ms": None}},
        "error data_lost: --accept-data-loss",
    ),
    "deleted before the job began": ({"actions": NOTHING | {"oldest_offset": 501}},),
    "refill deleted": ({"features": {"oldest_offset": 500}}, "warning no_refill: deleted features"),
    "refill just kept": ({"features": {"oldest_offset": 200}},),
    "stalled": (WAITING | IDLE, "error stalled: No commit for 1h in partition 1,"),
    "idle": (IDLE,),
    "idle until just now": (WAITING | IDLE | {"lag": {"features": Lag(500, NOW - 1000, 0)}},),
    "committing a backlog": (WAITING,),
    "kafka lost halfway": (WAITING | IDLE | {"lag": {"features": None, "actions": None}},),
    "behind": ({"lag": {"features": behind(HOUR, 2 * HOUR)}}, "warning behind: features are 1h behind"),
    "router behind": ({"lag": {"router": behind(HOUR)}, "routers": 1}, "warning behind: router is 1h"),
    "behind by its rolls": ({"lag": {"features": behind(PATIENCE, 0)}},),
    "near retention": ({"lag": {"actions": behind(HOUR, MINUTE)}}, "error near_retention: keeps only 1m"),
    "stopped near retention": (
        STOPPED | {"lag": {"actions": behind(HOUR, MINUTE)}},
        "warning stopped: not running",
        "error near_retention: Raise the topic's retention",
    ),
    "no router": ({"lag": {"router": Lag(7)}, "routers": 0}, "error no_router: 7 actions"),
    "router at work": ({"lag": {"router": Lag(7)}, "routers": 1},),
    "actions stopped": (OLD_ACTIONS, "error silent_actions: 1h older"),
    "actions unread": (OLD_ACTIONS | {"lag": {"actions": Lag(3)}},),
    "routed actions stopped": (
        OLD_ACTIONS | {"lag": {"actions": Lag(3), "router": Lag(0)}},
        "error silent_actions: close as negatives",
    ),
    "routed actions unread": (
        OLD_ACTIONS | {"lag": {"actions": behind(HOUR), "router": Lag(0)}},
        "warning behind: actions are 1h",
    ),
    "actions never began": (NO_ACTIONS, "error silent_actions: 1,000 features, and no actions"),
    "first action still to come": (NO_ACTIONS | {"features": {"newest_ms": NOW - 9 * HOUR + MINUTE}},),
    "a fast clock": ({"features": {"newest_ms": NOW + 9 * MINUTE}},),
    "features stopped": ({"features": {"newest_ms": NOW - HOUR}}, "error silent_features: 1h older"),
    "actions after the last request": ({"features": {"newest_ms": NOW - 30 * MINUTE}},),
    "features never began": (
        {"features": NOTHING, "counts": counts(0, read=100), "recent": None},
        "error silent_features: 100 actions, and no features",
    ),
    "disk full": ({"free": GIB - 1}, "error disk: only 1.1 GB free"),
    "disk full and stopped": (STOPPED | {"free": 0}, "error disk: only 0 bytes"),
    "disk with room": ({"free": GIB},),
    "keys differ": (
        lately(features=0, no_features=100),
        "error mostly_no_features: 100 actions found no request",
        "warning rejects: lately: 100 of the actions as no_features",
    ),
    "most outside": (lately(joined=400, outside=401), "warning mostly_outside: against 400 joined"),
    "half outside": (lately(joined=400, outside=400),),
    "first action outside": (
        {"counts": counts(outside=1), "recent": None},
        "warning mostly_outside: 1 action",
    ),
    "most ignored": (lately(joined=500, ignored=9000),),
    "all ignored": (lately(features=0, ignored=100), "error mostly_ignored: 100 actions"),
    "all ignored that can be read": (
        lately(features=0, ignored=100, invalid=1),
        "error mostly_ignored: Compare `on`",
        "warning rejects: 1 of the actions as invalid",
    ),
    "join rate halved": (lately(joined=200), "warning join_rate: from 53.3% to 20%"),
    "join rate a little down": (lately(joined=300),),
    "few requests lately": (lately(features=100, joined=1),),
    "no usual rate yet": ({"counts": counts(1002, joined=505)},),
    "old rejects": ({"counts": counts(10_000, joined=5000, late=3)},),
    "old rejects, stopped": (
        STOPPED | {"counts": counts(10_000, joined=5000, late=3)},
        "warning rejects: Rejected: 3",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_diagnosis(name, tmp_path, monkeypatch):
    changes, *expected = CASES[name]
    if "free" in changes:  # Otherwise there is no store here.
        disk = SimpleNamespace(total=100 * GIB, free=changes["free"])
        monkeypatch.setattr("shutil.disk_usage", lambda path: disk)
    report = report_with(**{key: value for key, value in changes.items() if key != "free"})
    report.problems = list(diagnose(parse_job(toml(SETTINGS), tmp_path, kafka=False), report))
    assert [f"{p.level} {p.code}" for p in report.problems] == [line.split(": ")[0] for line in expected]
    shown = "\n".join(map(str, render(report)))
    for line in expected:
        assert line.partition(": ")[2] in shown


def test_a_live_view_outlasts_an_outage_of_the_output():
    def take():
        survey.take = report_with
        raise OSError("the bucket has gone")

    survey = SimpleNamespace(take=take)
    reports = reports_of(survey, report_with(), 0)
    seen = [([p.code for p in r.problems], r.counts["features.read"]) for r in islice(reports, 3)]
    assert seen == [([], 10_000), (["output"], 10_000), ([], 10_000)]


def test_the_manual_lists_exactly_these_codes():
    manual = (Path(__file__).parents[3] / "docs/on-call.md").read_text()
    rows = manual.partition("| `code` | Means |")[2].partition("\n\n")[0].splitlines()[2:]
    listed = {code for row in rows for code in re.findall(r"`(\w+)`", row.split("|")[1])}
    tested = {line.split(": ")[0].split()[1] for _, *expected in CASES.values() for line in expected}
    assert listed == tested | {"kafka", "output", "refused"}  # which come of failures, and not of figures
