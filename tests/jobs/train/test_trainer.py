import random

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import calibration
from jobs.train import rounds
from jobs.train.encoding import Batch
from jobs.train.folder import ModelFolder
from jobs.train.layout import fit_layout
from jobs.train.settings import Settings
from jobs.train.source import Source
from jobs.train.trainer import Trainer
from pipeline.errors import Failure
from pipeline.records.messages import SequenceExample
from tests.jobs.train.backfilled import START_MS, action, backfilled, request

pytestmark = pytest.mark.xdist_group("kafka")

QUICK = Settings(stop_at_end=True, batch_size=32, learning_rate=0.01)


@pytest.fixture(autouse=True)
def rounds_end_by_size_alone(monkeypatch):
    monkeypatch.setattr(rounds, "_WAIT_S", float("inf"))


def train(job, model="model", should_stop=lambda: False, watch=None):
    with ModelFolder(job.path.parent / model) as folder:
        return Trainer(Source(job), folder, QUICK, watch).run(should_stop)


def serve(result, examples):
    served = tf.saved_model.load(str(result.export))
    outputs = served.signatures["serving_default"](examples=tf.constant(examples))
    return {name: output.numpy() for name, output in outputs.items()}


def written(job):
    return [example for batch, _ in Source(job).dataset(stop_at_end=True) for example in batch.numpy()]


def example(lists=None, **context):
    message = SequenceExample()

    def fill(feature, values):
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        getattr(feature, kind).value.extend(values)

    for name, values in context.items():
        fill(message.context.feature[name], values)
    for name, steps in (lists or {}).items():
        for values in steps:
            fill(message.feature_lists.feature_list[name].feature.add(), values)
    return message.SerializeToString()


def test_mean_prediction_is_true_with_sampling_and_delays_and_far_off_when_they_are_ignored(tmp_path):
    truth, runs = calibration.measure(tmp_path, 60_000, 1, [calibration.RIGHT, calibration.NAIVE])
    right, naive = runs.values()
    assert right.online == pytest.approx(truth, rel=0.05)
    assert right.exported == pytest.approx(truth, rel=0.2)  # After 50 steps, the last model is still noisy.
    assert min(naive.online, naive.exported) > 3 * truth
    assert calibration.figure(truth, runs).count("<polyline") == 2


def test_every_aggregate_is_learned_from_fields_that_are_lists_or_missing(tmp_path):
    draw, requests, actions = random.Random(0), [], []
    for index in range(4000):
        is_keen = draw.random() < 0.5
        fields = {
            "tags": ["keen", "x"] if is_keen else [],
            "ids": [2**63 + index],
            "size": draw.choice([None, 1e30, 1]),
        }
        requests.append(request(index, **fields))
        actions += [action(index, "play", seconds=seconds, slot=1) for seconds in (100, 300) if is_keen]
    labels = {name: {"on": "play", "aggregate": name, "field": "seconds"} for name in ("sum", "max", "min")}
    job = backfilled(
        tmp_path,
        requests,
        actions,
        features={"fields": {"tags": "string", "ids": "int", "size": "float", "never": "float"}},
        actions={"fields": {"slot": "int"}},
        labels={"any": {"on": "play"}, "count": {"on": "play", "aggregate": "count"}, **labels},
    )
    result = train(job)
    predicted = serve(result, [example(tags=[b"keen", b"x"], ids=[-(2**63)]), example(ids=[-(2**63)])])
    for name, keen in {"any": 1, "count": 2, "sum": 400, "max": 300, "min": 100}.items():
        assert predicted[name] == pytest.approx([keen, 0], abs=0.15 * keen), name
    assert predicted["click"].max() < 0.01
    assert result.scores.labels["any"].auc > 0.95


def test_features_that_pass_through_are_found_and_a_mistyped_example_is_left_out(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(rounds, "_ROUND_EXAMPLES", 512)

    def record(index, mood):
        lists = {"seen": [[index % 3], [7, 8]]}
        return example(lists, key=[b"%d" % index], ts=[START_MS + index], mood=mood, odd=[float("nan")])

    records = [record(index, [float(index % 2)]) for index in range(1500)] + [record(1500, [b"text"])]
    clicks = [
        {"key": str(i), "ts": START_MS + i, "event": "click"} for i in range(1500) if i % 2 or i % 3 == 0
    ]
    result = train(backfilled(tmp_path, records, clicks, features={"format": "sequence_example"}))
    assert result.scores.examples == 1500
    assert "mood" in caplog.text
    by_context, by_list, neither = serve(result, [record(1, [1.0]), record(0, [0.0]), record(2, [0.0])])[
        "click"
    ]
    assert min(by_context, by_list) > 0.7 > 0.3 > neither


@pytest.mark.parametrize("listwise", [False, True])
def test_items_are_told_apart_by_their_ids_and_their_fields(tmp_path, listwise):
    draw, requests, actions = random.Random(0), [], []
    for index in range(1000):
        items = [
            {"id": name, "sale": draw.choice([None, 1.0])}
            for name in draw.sample("abcde", draw.randint(1, 3))
        ]
        requests.append(request(index, items=items, user="u"))
        actions += [action(index, item=item["id"]) for item in items if item["id"] == "a" or item["sale"]]
    job = backfilled(
        tmp_path,
        requests,
        actions,
        features={
            "items": "items",
            "item_key": "id",
            "item_fields": {"sale": "float"},
            "fields": {"user": "string"},
        },
        actions={"item": "item"},
        output={"listwise": listwise},
    )
    result, examples = train(job), written(job)[:50]
    assert result.scores.labels["click"].subjects == sum(len(each["items"]) for each in requests)
    clicks = Source(job).parse(examples)["click"].numpy()
    assert (serve(result, examples)["click"].round() == clicks).all()
    if listwise:
        assert serve(result, [example({"join_item": [[b"b"], [b"a"]]})])["click"].round().tolist() == [[0, 1]]


def test_correction_teaches_only_its_own_label_and_stands_for_no_subject(tmp_path):
    job = backfilled(
        tmp_path,
        [request(0)],
        [action(0), action(0, "buy", after_s=600)],
        join={"correct_until": "1h"},
        labels={"buy": {"on": "buy"}},
    )
    examples = written(job)
    outcomes = Batch(fit_layout(Source(job).spec, examples), tf.constant(examples), True).outcomes()
    assert outcomes.subjects.numpy().tolist() == [[1, 1], [0, 0]]
    assert outcomes.totals.numpy().tolist() == [[1, 0], [0, 1]]


def test_corrections_after_the_last_example_wait_rather_than_skew_the_model(tmp_path):
    late = [action(index, after_s=3 * 3600) for index in range(300)]
    job = backfilled(tmp_path, [request(index) for index in range(600)], late, join={"correct_until": "1d"})
    source = Source(job)
    [first] = filter(None, rounds.Rounds(source, None, 32, True).until(lambda: False))
    assert len(first.examples) == 600
    assert sum(len(batch) for batch, _ in source.dataset(position=first.position, stop_at_end=True)) == 300


def test_stopped_trainer_goes_on_to_the_very_model_of_one_that_never_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_ROUND_EXAMPLES", 256)
    draw = random.Random(0)
    requests = [request(index, user=f"u{index}") for index in range(1000)]
    clicks = [action(index) for index in range(1000) if draw.random() < 0.5]
    job, steps = backfilled(tmp_path, requests, clicks, features={"fields": {"user": "string"}}), []
    stopped = train(job, should_stop=lambda: len(steps) > 0, watch=lambda *step: steps.append(step))
    resumed, whole = train(job), train(job, "other")
    assert (stopped.examples, resumed.scores.examples, resumed.examples) == (256, 744, 1000)
    assert resumed.export.name == "2"
    for one, other in zip(
        *(ModelFolder(tmp_path / name).load().state for name in ("model", "other")), strict=True
    ):
        np.testing.assert_allclose(one, other, atol=1e-6)
    # Each user comes once and clicks at random, so a better score would show that a batch was learned first.
    assert whole.scores.labels["click"].auc == pytest.approx(0.5, abs=0.06)


def test_damaged_file_of_the_output_stops_training_with_the_fix(tmp_path):
    job = backfilled(tmp_path, [request(0)], [action(0)])
    [path] = tmp_path.glob("out/examples/**/*.tfrecord")
    path.write_bytes(path.read_bytes().replace(b"click", b"clack"))
    with pytest.raises(Failure, match=r"(?s)corrupted record.*--accept-data-loss"):
        train(job)
