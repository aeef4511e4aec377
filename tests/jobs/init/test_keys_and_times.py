import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.jobs.logs import START_MS, clicks

DAY_MS = 86_400_000


def dated(rows, pattern, zone=UTC):
    return [row | {"ts": datetime.fromtimestamp(row["ts"] / 1000, zone).strftime(pattern)} for row in rows]


def test_key_is_found_by_its_values_under_another_name(proposed):
    features, actions = clicks()
    users = {row["request_id"]: row["user_id"] for row in features}
    actions = [
        {
            "request_id": f"own{n}",
            "user_id": users[a["request_id"]],
            "ts": a["ts"],
            "on": {"ref": a["request_id"]},
        }
        for n, a in enumerate(actions)
    ]
    job = proposed(features, actions)
    assert (job.features.key, job.actions.key) == ("request_id", "on.ref")


def numbered_logs():
    rng = random.Random(1)
    features = [{"n": n, "ts": START_MS + n * 60_000} for n in range(600)]
    actions = [
        {"row": at, "coins": rng.randrange(600), "shown": row["n"], "ts": row["ts"] + 5000}
        for at, row in enumerate(features[::3])
    ]
    return features, actions


def test_counters_that_meet_by_chance_lose_to_the_one_that_is_close_in_time(proposed):
    assert proposed(*numbered_logs()).actions.key == "shown"


def test_counters_that_only_meet_by_chance_are_no_key(init, tmp_path):
    features, actions = numbered_logs()
    run = init(features, [{name: row[name] for name in ("row", "coins", "ts")} for row in actions])
    assert run.status == 1
    assert "by chance" in run.text
    assert "--key n --action-key" in run.text
    assert not (tmp_path / "job.toml").exists()


def test_logs_with_no_id_in_common_show_their_times(init):
    features, actions = clicks()
    run = init(features, [row | {"request_id": row["request_id"].upper()} for row in actions])
    assert run.status == 1
    assert "features: 400, from 2026-01-01 00:00:00" in run.text


@pytest.mark.parametrize(("name", "is_in_doubt"), [("user_id", False), ("kunde", True)])
def test_id_of_a_user_who_comes_once_is_not_silently_the_key(init, proposed, name, is_in_doubt):
    features, actions = (
        [{name: f"u{row['request_id']}", key: row["request_id"], "ts": row["ts"]} for row in rows]
        for key, rows in zip(("nr", "ref"), clicks(), strict=True)
    )
    assert ("could be the key as well" in init(features, actions).text) == is_in_doubt
    assert is_in_doubt or proposed(features, actions).features.key == "nr"


def test_id_that_a_data_frame_wrote_as_a_float_still_meets(proposed):
    features, actions = numbered_logs()
    actions = [{"shown": f"{row['shown']}.0", "ts": row["ts"]} for row in actions]
    assert proposed(features, actions, suffix=".csv").actions.key == "shown"


def test_log_with_a_row_for_each_item_is_refused_unless_the_key_is_named(init, proposed):
    features, actions = clicks(100)
    features = [row | {"slot": slot} for row in features for slot in range(4)]
    run = init(features, actions)
    assert run.status == 1
    assert "75% of the feature records repeat" in run.text
    assert proposed(features, actions, "--key", "request_id").features.key == "request_id"


def test_flag_that_names_no_field_suggests_one(init):
    run = init(*clicks(), "--key", "requestid")
    assert run.status == 2
    assert '--key: no sampled record has "requestid". Did you mean "request_id"?' in run.text


def test_event_times_win_over_other_times(proposed):
    features, actions = clicks()
    served = {row["request_id"]: row["ts"] for row in features}
    features = [
        {"created_at": row["ts"] - 90 * DAY_MS, "ingested_at": row["ts"] + 9} | row for row in features
    ]
    actions = [{"request_time": served[a["request_id"]], "received_at": a["ts"] + 9} | a for a in actions]
    job = proposed(features, actions)
    assert (job.features.time, job.actions.time) == ("ts", "ts")
    assert set(job.features.fields) == {"user_id", "score"}


def test_one_day_past_the_twelfth_settles_the_order_of_day_and_month(proposed):
    features, actions = (dated(rows, "%d/%m/%Y %H:%M:%S") for rows in clicks(gap_ms=3_600_000))
    job = proposed(features, actions)
    assert job.features.time_format == job.actions.time_format == "%d/%m/%Y %H:%M:%S"


def test_ambiguous_dates_ask_for_the_format(init, proposed):
    features, actions = (dated(rows, "%m/%d/%Y %H:%M:%S") for rows in clicks(gap_ms=600_000))
    run = init(features, actions)
    assert run.status == 1
    assert '--time-format "%m/%d/%Y %H:%M:%S"' in run.text
    assert proposed(features, actions, "--time-format", "%m/%d/%Y %H:%M:%S").join.window_ms == 60_000


def test_local_times_are_pointed_out(init, proposed):
    features, actions = clicks()
    features = dated(features, "%Y-%m-%d %H:%M:%S", timezone(timedelta(hours=8)))
    assert "give --timezone" in init(features, actions).text
    job = proposed(features, actions, "--timezone", "Asia/Shanghai")
    assert (job.features.timezone, job.actions.timezone, job.join.window_ms) == (
        "Asia/Shanghai",
        None,
        60_000,
    )


def test_times_that_count_from_zero_need_a_unit(init, proposed):
    features, actions = ([row | {"ts": row["ts"] - START_MS} for row in rows] for rows in clicks())
    assert "--time-unit" in init(features, actions).text
    assert proposed(features, actions, "--time-unit", "ms").actions.time_unit == "ms"


def test_logs_that_start_far_apart_are_sampled_where_they_overlap(proposed):
    features, actions = clicks(3000, gap_ms=10_000)
    job = proposed(features, actions[-200:], "--records", 300)
    assert job.actions.key == "request_id"
