import random

import pytest

from tests.jobs.logs import clicks, fifojoin, files, in_order, save, tree


@pytest.fixture
def check(job_file, tmp_path):
    def run(features, actions, *changes, flags=(), **how):
        return fifojoin("check", job_file(*changes), *files(tmp_path, features, actions, **how), *flags)

    return run


def test_sound_job_passes_and_nothing_is_written(job_file, tmp_path):
    arguments = ["check", job_file(), *files(tmp_path, *clicks())]
    before = tree(tmp_path)
    run = fifojoin(*arguments)
    assert (run.status, tree(tmp_path)) == (0, before)
    assert "100% of actions find their features (100 of 100)" in run.text
    assert max(map(len, run.raw.splitlines())) <= 80


def test_invalid_records_are_grouped_by_cause(check):
    features, actions = clicks()
    for n in (1, 2, 3):
        features[n]["score"] = f"bad{n}"
    del features[5]["ts"]
    run = check(features, actions)
    assert run.status == 0
    assert "4 invalid (1%): - 3 like features.jsonl:2, field \"score\": 'bad1' is not a number" in run.text
    assert '- 1 like features.jsonl:6, time field "ts" is missing' in run.text


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (('key = "request_id"', 'key = "requestId"'), "A new job stops at this"),
        (('key = "request_id"', 'key = "user_id"'), "0% of actions find their features"),
        (('on = "click"', 'on = "clik"'), 'Did you mean "click"?'),
        (('"1m"', '"1m"\njoin.exposure = "seen"'), "no negative is written"),
        (('"1m"', '"1m"\nstore.max_size = "1KB"'), "max_size is 1.0 kB"),
        (('"1m"', '"1m"\noutput.path = "job.toml/out"'), "is not a folder"),
        (('"1m"', '"1m"\noutput.topic = "examples"'), "a backfill writes only files"),
    ],
)
def test_job_that_would_fail_or_mislabel_exits_1(check, change, says):
    run = check(*clicks(), change)
    assert run.status == 1
    assert says in run.text


def test_actions_that_all_miss_the_window_mean_only_negatives(check):
    features, actions = clicks()
    run = check(features, [row | {"ts": row["ts"] - 8 * 3_600_000} for row in actions])
    assert run.status == 1
    assert "100% come too early to count, up to 8h" in run.text
    assert "would write only negatives" in run.text


def test_ambiguous_date_fails_as_a_backfill_would(check):
    features, actions = clicks()
    features[7]["ts"] = "01/02/2026 10:00"
    assert check(features, actions).status == 1


def test_slow_label_is_told_the_window_that_it_needs(check):
    features, actions = clicks()
    actions += [row | {"event": "buy", "ts": row["ts"] + 5_000_000} for row in actions[:3]]
    run = check(features, actions, ("join.", 'labels.buy.on = "buy"\njoin.'))
    assert run.status == 0
    assert '"buy" misses 100%; window = "2h" would take 99%.' in run.text


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_undeclared_fields_and_unnamed_types_are_listed(check, suffix):
    features, actions = clicks()
    run = check(features, actions + [actions[0] | {"event": " Scroll"}] * 2, suffix=suffix)
    assert 'Not declared, so left out: "user_id".' in run.text
    assert 'nothing names them: "scroll" (2)' in run.text


def test_declared_field_that_never_comes_is_named(check):
    run = check(*clicks(), ("score =", "scores ="))
    assert '"scores" is in none of 400 records. Did you mean "score"?' in run.text


def test_indexed_field_that_never_comes_is_named(check):
    run = check(*clicks(), ('"1m"', '"1m"\nstore.index = ["usr_id"]'))
    assert '[store] index "usr_id" is in none of 400 records. Did you mean "user_id"?' in run.text


def test_item_that_the_request_lacks_does_not_count_as_found(check):
    features, actions = clicks()
    features = [row | {"ads": [1, 2]} for row in features]
    actions = [row | {"ad": n % 4} for n, row in enumerate(actions)]
    run = check(features, actions, ("fields =", 'items = "ads"\nfields ='), ("type =", 'item = "ad"\ntype ='))
    assert "50% of actions find their features" in run.text


@pytest.mark.parametrize("skipped", [0, 600])
def test_share_is_of_the_time_that_both_samples_cover(check, skipped):
    features, actions = clicks(4000)
    lost = [row | {"request_id": "lost"} for row in actions]
    run = check(features, in_order(actions[skipped:] + lost[skipped:]), flags=["--records", 600])
    assert run.status == 0
    assert " 50% of actions find their features" in run.text


def test_files_that_overlap_in_time_do_not_lower_the_share(job_file, tmp_path):
    features, actions = clicks(4000)
    flags = ["--actions", save(tmp_path / "a.jsonl", actions), "--records", 600]
    for part in range(3):
        flags += ["--features", save(tmp_path / f"f{part}.jsonl", features[part::3])]
    run = fifojoin("check", job_file(), *flags)
    assert "share of actions that find their features is unknown" in run.text


def test_part_of_an_unsorted_file_gives_no_share(check):
    features, actions = clicks(4000)
    random.Random(0).shuffle(features)
    run = check(features, actions, flags=["--records", 600])
    assert run.status == 0
    assert "is unknown, as the sampled features are in no order of time" in run.text
    assert "100% of actions find their features (1,000 of 1,000)" in check(features, actions).text


def test_hook_that_always_raises_fails_the_job(check, tmp_path):
    (tmp_path / "raising_hook.py").write_text("def run(example):\n    raise KeyError('oops')\n")
    run = check(*clicks(), ('"1m"', '"1m"\noutput.transform = "raising_hook:run"'))
    assert run.status == 1
    assert "oops" in run.text
