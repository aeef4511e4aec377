import random

from tests.jobs.logs import START_MS, clicks, fifojoin, files, in_order

HOUR_MS = 3_600_000


def feed(lost_impressions=0.0):
    """Of five items, three are seen. Clicks take seconds and orders take hours."""
    rng, features, actions = random.Random(2), [], []
    for n in range(200):
        time_ms, skus = START_MS + n * 5000, rng.sample(range(500), 5)
        slate = [{"rank": at, "sku": sku, "score": rng.random()} for at, sku in enumerate(skus)]
        features.append({"rid": f"r{n}", "ts": time_ms, "score": 0.5, "history": skus[:4], "slate": slate})
        for at, sku in enumerate(skus[:3]):
            events = [("Seen Item", 100, {})] if rng.random() >= lost_impressions else []
            if rng.random() < 0.3:
                events.append(("Click", rng.randrange(200_000), {"dwell": rng.random()}))
            if rng.random() < 0.1:
                events.append(("order", rng.randrange(40 * HOUR_MS), {"revenue": rng.random()}))
            for name, delay_ms, extra in events:
                action = {
                    "rid": f"r{n}",
                    "ts": time_ms + delay_ms,
                    "what": name,
                    "product": sku,
                    "position": at,
                }
                actions.append(action | {"event_id": f"e{len(actions)}", "os": "ios"} | extra)
    return features, in_order(actions + actions[:5])


def test_feed_gets_its_items_exposure_labels_and_corrections(proposed, tmp_path):
    job = proposed(*feed())
    assert (job.features.items, job.features.item_key, job.actions.item) == ("slate", "sku", "product")
    assert (job.actions.type, job.actions.id, job.join.exposure) == ("what", "event_id", "seen item")
    assert job.features.item_fields == {"rank": "int", "score": "float"}
    assert job.actions.fields == {"position": "int"}
    labels = [(label.name, label.aggregate) for label in job.labels]
    assert labels == [("click", "any"), ("order", "any"), ("click_dwell", "sum")]
    assert (job.join.window_ms, job.join.correct_until_ms) == (300_000, 72 * HOUR_MS)

    flags = files(tmp_path, *feed())
    assert fifojoin("check", job.path, *flags).text.endswith("The job can run.")
    assert fifojoin("backfill", job.path, *flags).status == 0
    assert "No record was rejected." in fifojoin("inspect", job.path).text


def test_exposure_that_is_often_lost_is_neither_exposure_nor_label(proposed):
    job = proposed(*feed(lost_impressions=0.5))
    assert job.join.exposure is None
    assert job.action_types == ("click", "order")
    assert not job.actions.fields


def test_flags_overrule_the_proposal(proposed):
    job = proposed(
        *feed(), "--items", "", "--exposure", "", "--label", "ORDER", "--window", "3d", "--name", "x"
    )
    assert (job.name, job.features.items, job.action_types) == ("x", None, ("order",))
    assert (job.join.window_ms, job.join.correct_until_ms) == (72 * HOUR_MS, None)


def test_label_that_no_action_has_lists_the_types(init):
    run = init(*feed(), "--label", "like")
    assert run.status == 2
    assert 'They have "seen item", "click", "order"' in run.text


def test_category_that_any_list_holds_is_not_an_item(proposed):
    features, actions = clicks()
    features = [row | {"genres": [1, 2, 3, 4]} for row in features]
    assert (
        proposed(features, [row | {"stars": n % 5} for n, row in enumerate(actions)]).features.items is None
    )


def test_actions_with_no_type_are_all_positive_and_a_possible_type_is_named(init, proposed):
    features, actions = clicks()
    actions = [
        {"request_id": a["request_id"], "ts": a["ts"], "code": "ab"[n % 2]} for n, a in enumerate(actions)
    ]
    assert 'If one of "code" is their type, give --type.' in init(features, actions).text
    assert proposed(features, actions).action_types == ("",)
    assert proposed(features, actions, "--type", "code").action_types == ("a", "b")


def test_type_and_exposure_are_found_in_another_language(proposed):
    features, actions = clicks()
    shown = [{"request_id": row["request_id"], "ts": row["ts"], "行为": "曝光"} for row in features]
    job = proposed(
        features,
        shown + [shown[n * 4] | {"ts": a["ts"] + 60_000, "行为": "点击"} for n, a in enumerate(actions)],
    )
    assert (job.actions.type, job.join.exposure, job.labels[0].name) == ("行为", "曝光", "点击")


def test_column_of_yes_and_no_is_the_label(proposed):
    features, _ = clicks()
    actions = [
        {"request_id": f["request_id"], "ts": f["ts"] + 9, "clicked": f["score"] > 0.8} for f in features
    ]
    job = proposed(features, actions)
    assert (job.actions.type, job.action_types, job.labels[0].name) == ("clicked", ("true",), "clicked")


def test_id_that_a_request_shares_among_its_actions_is_not_the_actions_id(proposed):
    features, actions = clicks()
    actions = [
        row | {"event": name, "id": f"x{row['request_id']}"} for row in actions for name in ("click", "like")
    ]
    assert proposed(features, actions).actions.id is None


def test_job_file_is_replaced_only_when_asked(init, tmp_path):
    (tmp_path / "job.toml").write_text("mine")
    run = init(*clicks())
    assert (run.status, (tmp_path / "job.toml").read_text()) == (2, "mine")
    assert "--force" in run.text
    assert init(*clicks(), "--force").status == 0


def test_log_that_a_shell_glob_left_in_the_job_file_s_place_is_not_overwritten(tmp_path):
    flags = files(tmp_path, *clicks())
    before = flags[1].read_bytes()
    assert fifojoin("init", *flags, flags[1], "--force").status == 2
    assert flags[1].read_bytes() == before
