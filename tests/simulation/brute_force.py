"""The examples that a scenario calls for, worked out with everything in memory and no clocks."""

from collections import Counter

from pipeline.join.labels import is_sampled

LABELS = {"click": {"click"}, "engaged": {"click", "play"}}


def expected_examples(scenario):
    def records(side):
        logs = (log for (its_side, _), log in scenario.logs.items() if its_side == side)
        return [logged.record for log in logs for logged in log if logged.record]

    job = scenario.job
    requests = []
    for record in records("features"):
        if not any(
            r["key"] == record["key"] and abs(r["ts"] - record["ts"]) <= job.store.ttl_ms for r in requests
        ):
            requests.append(record)
    subjects = [
        (request, item, [])
        for request in sorted(requests, key=lambda request: request["ts"])
        for item in (request["items"] if job.features.items else [None])
    ]
    seen = set()
    for action in records("actions"):
        item = action["item"] if job.features.items else None
        if action["type"] not in job.action_types or (action["id"] and (item, action["id"]) in seen):
            continue
        seen.add((item, action["id"]))
        for request, its_item, actions in subjects:
            delay_ms = action["ts"] - request["ts"]
            fits = -job.join.early_ms <= delay_ms <= (job.join.correct_until_ms or job.join.window_ms)
            if (request["key"], its_item) == (action["key"], item) and fits:
                actions.append(action)
                break
    examples = (
        e for subject in subjects if subject[0]["serial"] != "unreadable" for e in _examples(job, *subject)
    )
    return Counter(frozenset(example.items()) for example in examples)


def _labels(actions):
    plays = [action for action in actions if action["type"] == "play"]
    seconds = [play["seconds"] for play in plays if play["seconds"] is not None] or [0]
    flags = {name: int(any(action["type"] in types for action in actions)) for name, types in LABELS.items()}
    return flags | {
        "plays": len(plays),
        "total": sum(seconds),
        "longest": max(seconds),
        "shortest": min(seconds),
    }


def _examples(job, request, item, actions):
    rules, key = job.join, request["key"].encode()
    base = {"serial": request["serial"], "join_key": key, "join_time_ms": request["ts"], "sample_weight": 1}
    if item:
        base["join_item"] = item.encode()
    if rules.emit == "on_action":
        yield from (base | _labels([action]) | {"join_action_time_ms": action["ts"]} for action in actions)
        return
    inside = [action for action in actions if action["ts"] <= request["ts"] + rules.window_ms]
    if rules.exposure and not inside:
        return
    example = base | _labels(inside) | ({"join_correction": b""} if rules.correct_until_ms else {})
    if example["engaged"]:
        yield example
    elif is_sampled(key, (item or "").encode(), rules.negative_rate):
        yield example | {"sample_weight": 1 / rules.negative_rate}
    for name in LABELS:
        if not example[name] and _labels(actions)[name]:
            yield example | {name: 1, "join_correction": name.encode()}
