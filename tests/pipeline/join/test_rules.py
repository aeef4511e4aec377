import tracemalloc

import pytest

from pipeline.join.requests import Requests
from pipeline.join.rows import RowStore
from tests.rig import DAY, HOUR, MINUTE, SECOND, T


def at(time_ms, key="a", **fields):
    return {"key": key, "ts": time_ms, **fields}


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def test_click_late_in_an_open_window_gives_one_positive_and_no_negative(rig):
    job = rig().claim()
    job.send("features", at(T))
    job.pass_time(T + 15 * MINUTE + 30 * SECOND)
    assert job.labels() == []
    job.send("actions", at(T + 15 * MINUTE))
    job.pass_time(T + 15 * MINUTE + 30 * SECOND + 1)
    assert job.labels() == [("a", 1)]


@pytest.mark.parametrize("emit", ["on_close", "on_action"])
def test_click_that_arrives_before_its_features_is_joined(rig, emit):
    job = rig(join={"emit": emit}).claim()
    job.send("actions", at(T + MINUTE))
    job.pass_time(T + DAY, "actions")
    job.send("features", at(T))
    assert job.labels() == [("a", 1)]
    assert job.reasons() == []


def test_click_after_the_close_is_rejected_as_late(rig):
    job = rig().claim()
    job.send("features", at(T))
    job.pass_time(T + HOUR, "actions")
    job.send("actions", at(T + MINUTE))
    assert (job.labels(), job.reasons()) == ([("a", 0)], ["late"])


def test_late_click_writes_one_correction_with_the_other_labels_as_at_the_close(rig):
    job = rig(join={"correct_until": "2h"}, labels={"clicks": {"aggregate": "count"}}).claim()
    job.send("features", at(T))
    job.pass_time(T + HOUR)
    job.commit()
    job.send("actions", at(T + MINUTE))
    job.commit()
    job = rig(job.job, "empty-disk").claim(job.logs)
    job.send("actions", at(T + HOUR))
    seen = [(e["click"], e["clicks"], e["join_correction"]) for e in job.examples()]
    assert seen == [(0, 0, b""), (1, 0, b"click")]


def test_feature_record_older_than_the_state_is_late_and_its_action_has_no_features(rig):
    job = rig().claim()
    job.send("actions", at(T))
    job.pass_time(T + HOUR)
    job.send("features", at(T))
    assert (job.labels(), job.reasons()) == ([], ["no_features", "late"])


@pytest.mark.parametrize("first", ["features", "actions"])
def test_action_outside_the_window_is_only_counted(rig, first):
    job = rig().claim()
    records = {"features": [at(T)], "actions": [at(T - 30 * SECOND - 1), at(T + 15 * MINUTE + 1)]}
    job.send(first, *records.pop(first))
    job.send(*(item for side, rest in records.items() for item in (side, *rest)))
    job.pass_time(T + HOUR)
    assert (job.labels(), job.reasons(), job.position.counts["actions.outside"]) == ([("a", 0)], [], 2)


@pytest.mark.parametrize("emit", ["on_close", "on_action"])
def test_action_after_the_window_is_only_counted_though_it_is_read_before_its_request(rig, emit):
    job = rig(join={"emit": emit}, store={"ttl": "1h"}).claim()
    times_ms = {f"request-{n}": T + n * 5 * MINUTE for n in range(13)}
    job.send("actions", *(at(time_ms + 50 * MINUTE, key) for key, time_ms in times_ms.items()))
    job.send("features", *(at(time_ms, key) for key, time_ms in times_ms.items()))
    job.pass_time(T + 2 * HOUR)
    job.pass_time(T + 2 * HOUR + 5 * MINUTE)
    job.pass_time(T + DAY)
    assert (job.reasons(), job.position.counts["actions.outside"]) == ([], 13)


def test_lost_disk_does_not_revive_a_duplicate_whose_original_has_expired(rig):
    job = rig().claim()
    job.send("features", at(T))
    job.commit()
    job.pass_time(T + 10 * MINUTE)
    job.send("features", at(T + 10 * MINUTE))
    job.pass_time(T + 17 * MINUTE)
    job.commit()
    assert job.position.features.replay_offset == 1
    job = rig(job.job, "empty-disk").claim(job.logs)
    job.pass_time(T + DAY)
    assert job.labels() == [("a", 0)]


def test_record_rejected_as_ahead_of_the_wall_clock_stays_rejected_in_a_replay(rig):
    job = rig().claim()
    job.now_ms = T
    job.send("features", at(T, "now"), at(T + HOUR, "ahead"))
    job.commit()
    job = rig(job.job, "empty-disk").claim(job.logs)
    job.pass_time(T + DAY)
    assert (job.labels(), job.reasons()) == ([("now", 0)], ["invalid"])


def test_one_device_with_a_wrong_date_closes_nothing(rig):
    job = rig().claim()
    job.pass_time(T)
    job.send("features", at(T))
    job.send("actions", *(at(T + DAY + n, "wrong") for n in range(50)), at(T + 10**12, "years-ahead"))
    job.send("actions", at((T + MINUTE) * 10**6))  # in nanoseconds
    assert job.labels() == []
    job.pass_time(T + HOUR)
    assert job.labels() == [("a", 1)]


def test_clock_never_passes_the_kafka_timestamp(rig):
    job = rig().claim()
    job.send("actions", *(at(T + 9 * MINUTE, f"k{n}") for n in range(9)), timestamp_ms=T)
    assert job.position.actions.clock.now_ms == T


@pytest.mark.parametrize("rules", [{"emit": "on_action"}, {"negative_rate": 1e-9}])
def test_features_that_give_no_example_are_never_read(rig, rules, monkeypatch):
    reads = count_calls(monkeypatch, Requests, "read")
    job = rig(join=rules).claim()
    job.send("features", *(at(T, f"k{n}") for n in range(100)))
    job.send("actions", at(T, "k7"))
    job.pass_time(T + HOUR, "actions")
    assert (job.labels(), len(reads)) == ([("k7", 1)], 1)


def test_listwise_request_is_sampled_whole(rig):
    changes = {"features": {"items": "items"}, "actions": {"item": "item"}, "output": {"listwise": True}}
    job = rig(join={"negative_rate": 0.5}, **changes).claim()
    job.send("features", *(at(T, f"k{n}", items=["x", "y", "z"]) for n in range(200)))
    job.send("actions", at(T, "k7", item="y"))
    job.commit("complete")
    counts = job.position.counts
    assert (counts["examples.positive"], counts["subjects.sampled_out"]) == (
        1,
        3 * (199 - counts["examples.negative"]),
    )
    assert 70 < counts["examples.negative"] < 130


def test_field_of_the_earliest_action_is_carried(rig):
    job = rig(actions={"fields": {"rank": "int"}}).claim()
    job.send("features", at(T))
    job.send("actions", at(T + 3, rank=3), at(T + 1), at(T + 2, rank=2))
    job.pass_time(T + HOUR)
    assert [example["rank"] for example in job.examples()] == [2]


def test_many_actions_on_one_key_take_bounded_memory_and_linear_work(rig, monkeypatch):
    job = rig(
        join={"correct_until": "2h"}, actions={"id": "id"}, labels={"clicks": {"aggregate": "count"}}
    ).claim()
    job.send("features", at(T))
    job.send("actions", *(at(T + n % 1000, id=n) for n in range(30_000)))
    tracemalloc.start()
    job.pass_time(T + HOUR)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows, scan = [], RowStore.scan
    monkeypatch.setattr(RowStore, "scan", lambda *bounds: (rows.append(1) or row for row in scan(*bounds)))
    job.send("actions", *(at(T + HOUR, id=f"after-{n}") for n in range(3000)))
    assert [example["clicks"] for example in job.examples()] == [30_000]
    assert peak_bytes < 500_000
    assert len(rows) < 2 * 3000


def test_keys_and_label_names_stay_text(rig):
    key = '../"x"\n\0{0}%s'
    job = rig(labels={'a/"b"\n': {}}).claim()
    job.send("features", at(T, key), at(T, key[:-1]))
    job.send("actions", at(T, key))
    job.pass_time(T + HOUR)
    assert [(e["join_key"].decode(), e['a/"b"\n']) for e in job.examples()] == [(key, 1), (key[:-1], 0)]
