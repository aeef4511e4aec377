"""A job and its two logs, made from a seed."""

import json
from dataclasses import dataclass

from pipeline.job import Job, parse_job

PARTITIONS = 2
START_MS = 1_767_229_160_000  # 40 s before a full hour, so that a folder gets sealed on the way
TRAFFIC_MS = 70_000

JOB = """
name = "simulated"
[features]
key = "key"
time = "ts"
{items}
[features.fields]
serial = "int"
[actions]
key = "key"
time = "ts"
type = "type"
id = "id"
{item}
[join]
window = "{window}ms"
early = "{early}ms"
grace = "{grace}ms"
{rules}
[labels.click]
on = "click"
[labels.engaged]
on = ["click", "play"]
[labels.plays]
on = "play"
aggregate = "count"
[labels.total]
on = "play"
aggregate = "sum"
field = "seconds"
[labels.longest]
on = "play"
aggregate = "max"
field = "seconds"
[labels.shortest]
on = "play"
aggregate = "min"
field = "seconds"
[store]
ttl = "{ttl}ms"
standbys = {standbys}
[output]
path = "out"
roll = "{roll}ms"
"""


@dataclass
class Logged:
    arrival_ms: int
    offset: int
    record: dict | None  # None where it cannot be read
    payload: bytes


@dataclass
class Scenario:
    job: Job
    logs: dict  # (side, partition) -> [Logged]
    keeps_grace: bool  # otherwise the examples depend on timing


def make_scenario(random, folder):
    job = _make_job(random, folder)
    keeps_grace = random.random() < 0.85
    records = {(side, partition): [] for side in ("features", "actions") for partition in range(PARTITIONS)}
    for serial in range(random.randint(5, 45)):
        partition = random.randrange(PARTITIONS)
        requests, actions = _traffic_of_key(random, job, f"k{serial}")
        records["features", partition] += requests
        records["actions", partition] += actions
    for log in records.values():
        log += [None] * random.randrange(3)
    logs = {place: _arrive(random, job, log, keeps_grace) for place, log in records.items()}
    return Scenario(job, logs, keeps_grace)


def _make_job(random, folder):
    window, rules = random.choice([4000, 9000]), []
    span = window
    if random.random() < 0.25:
        rules.append('emit = "on_action"')
    else:
        rules.append(f"negative_rate = {random.choice([1.0, 0.5])}")
        if random.random() < 0.5:
            span = window + random.choice([2000, 12_000])
            rules.append(f'correct_until = "{span}ms"')
    if random.random() < 0.3:
        rules.append('exposure = "view"')
    has_items = random.random() < 0.4
    text = JOB.format(
        items='items = "items"' if has_items else "",
        item='item = "item"' if has_items else "",
        window=window,
        early=random.choice([0, 1500, 6000]),
        grace=random.choice([1000, 3000]),
        rules="\n".join(rules),
        ttl=span + random.choice([0, 0, 5000]),
        standbys=random.randrange(2),
        roll=random.choice([100, 2000, 8000]),
    )
    return parse_job(text, folder, kafka=False)


def _traffic_of_key(random, job, key):
    """Times fall on half seconds, so that they often hit a bound exactly."""
    rules, ttl_ms = job.join, job.store.ttl_ms
    span_ms = rules.correct_until_ms or rules.window_ms
    time_ms = START_MS + random.randrange(0, TRAFFIC_MS * 2 // 3, 500)
    # A repeat of the key is a duplicate, or a new request once it is more than the TTL later.
    gaps_ms = [0, 500, ttl_ms // 2, ttl_ms, ttl_ms + 500, ttl_ms + 2000]
    times_ms = [time_ms, *(time_ms + random.choice(gaps_ms) for _ in range(random.choice([0, 0, 1, 2])))]
    items = random.sample("abc", random.randint(0, 3))
    requests = [{"key": key, "ts": ms, "serial": random.getrandbits(40), "items": items} for ms in times_ms]
    if random.random() < 0.05:
        requests[0]["serial"] = "unreadable"  # found only when an example is due
    actions = []
    for serial in range(random.choice([0, 1, 2, 6])):
        action = {
            "key": key,
            "ts": random.choice(times_ms) + random.randrange(-rules.early_ms - 1000, span_ms + 1500, 500),
            "type": random.choice(["click", "play", "play", "view", "scroll"]),
            "item": random.choice("abc"),
            "id": random.choice([None, f"{key}-{serial}"]),
            "seconds": random.choice([None, random.randrange(-4, 40) / 4]),
        }
        actions.append(action)
        if random.random() < 0.2:
            actions.append(action | {"ts": action["ts"] + random.choice([0, 500, 3500])})
    return [] if random.random() < 0.1 else requests, actions


def _arrive(random, job, records, keeps_grace):
    def arrival_ms(record):
        if record is None:
            return START_MS + random.randrange(TRAFFIC_MS)
        is_late = not keeps_grace and random.random() < 0.2
        return record["ts"] + random.randint(0, 30_000 if is_late else job.join.grace_ms)

    log, offset = [], -1
    for arrival, record in sorted(((arrival_ms(r), r) for r in records), key=lambda pair: pair[0]):
        offset += random.choice([1, 1, 1, 3])  # Transactions and compaction leave gaps.
        log.append(Logged(arrival, offset, record, json.dumps(record).encode() if record else b"{broken"))
    return log
