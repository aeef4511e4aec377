import re
from contextlib import ExitStack, closing

import pytest

import fifokv
from pipeline.errors import UsageError
from pipeline.output.destination import Fenced, open_destination
from pipeline.quality.history import History
from pipeline.quality.publisher import with_summaries
from pipeline.quality.summary import OTHER, decode_summary
from tests.fifokv.series.queries import query
from tests.rig import DAY, HOUR, MINUTE, Rig, T, make_job

FIELDS = {"country": "string", "price": "float", "history": "int"}


class Scene:
    """Workers on one output, whose summaries go to a list."""

    def __init__(self, folder, cleanup, monitor=None, features=None, **changes):
        monitor = {"tags": ["country"], "ttl": "36500d"} | (monitor or {})
        self.job = make_job(
            folder, features={"fields": FIELDS} | (features or {}), monitor=monitor, **changes
        )
        self.sent, self.is_down, self._cleanup = [], False, cleanup

    def worker(self, name="a", logs=None):
        rig = Rig(self.job, name, with_summaries(open_destination(self.job), self._send))
        return self._cleanup.enter_context(closing(rig)).claim(logs)

    def history(self, text, messages=None):
        """Adds the messages as a monitor that has just started would."""
        with fifokv.open(self.job.monitor.path, buffer_bytes=2**20) as store:
            history = History(store, self.job.monitor)
            for message in self.sent if messages is None else messages:
                history.add(decode_summary(message))
            history.save()
            return query(store, text)

    def _send(self, summary):
        if self.is_down:
            raise OSError("Kafka is away")
        self.sent.append(summary)


@pytest.fixture
def scene(tmp_path):
    with ExitStack() as cleanup:
        yield lambda **changes: Scene(tmp_path, cleanup, **changes)


def requests(numbers, time_ms=T, **fields):
    return [{"key": f"r{n}", "ts": time_ms, "country": "BR"} | fields for n in numbers]


def test_each_minute_and_slice_has_its_rates_coverage_and_means(scene):
    scene = scene()
    rig = scene.worker()
    rig.send("features", *requests([0], price=1, history=[1, 3]), *requests([1], price=4, history=[]))
    rig.send("features", *requests([2, 3]), *requests([4], T + MINUTE, country=None))
    rig.send("actions", {"key": "r0", "ts": T + 1}, {"key": "unknown", "ts": T + 2})
    rig.commit("complete")
    columns = 'time_ms, country, examples, "rate.click", "coverage.price", "mean.price", "coverage.history"'
    assert scene.history(
        f"SELECT {columns}, \"mean.history\" FROM quality WHERE metric = 'examples' ORDER BY 1"
    ) == [
        (T, "BR", 4, 0.25, 0.5, 2.5, 0.25, 2),
        (T + MINUTE, None, 1, 0, 0, None, 0, None),
    ]
    assert scene.history("SELECT time_ms, actions, join_rate FROM quality WHERE metric = 'actions'") == [
        (T, 2, 0.5)
    ]


def test_sampling_is_weighed_out_and_corrections_are_not_counted(scene):
    scene = scene(join={"negative_rate": 0.25, "correct_until": "1d"})
    rig = scene.worker()
    rig.send("features", *requests(range(400)))
    rig.send("actions", *({"key": f"r{n}", "ts": T + (1 if n < 40 else HOUR)} for n in range(50)))
    rig.commit("complete")
    kept = rig.position.counts["examples.negative"]
    assert rig.position.counts["examples.correction"] == 10
    assert scene.history('SELECT examples, total_weight, "label.click" FROM quality WHERE examples') == [
        (40 + kept, 40 + 4 * kept, 40)
    ]


@pytest.mark.parametrize("listwise", [False, True])
def test_items_count_alike_in_lists_and_one_by_one(scene, listwise):
    features = {"items": "items", "item_key": "id", "item_fields": {"score": "float"}}
    scene = scene(features=features, actions={"item": "item"}, output={"listwise": listwise})
    rig = scene.worker()
    rig.send("features", *requests([0], price=2, items=[{"id": 1, "score": 3}, {"id": 2}]))
    rig.send("features", *requests([1], items=[{"id": 1, "score": 5}, {"id": 2}]))
    rig.send("actions", {"key": "r0", "item": 2, "ts": T})
    rig.commit("complete")
    columns = 'total_weight, positive_rate, "coverage.price", "coverage.score", "mean.score"'
    assert scene.history(f"SELECT {columns} FROM quality WHERE examples") == [(4, 0.25, 0.5, 0.5, 4)]


def test_only_what_is_committed_counts_and_only_once(scene):
    scene = scene()
    first = scene.worker("a")
    first.pass_time(T + 20 * MINUTE, "actions")  # So each request is written as it comes.
    first.send("features", *requests(range(10)))
    first.commit()
    first.send("features", *requests(range(10, 30)))
    scene.is_down = True
    with pytest.raises(OSError, match="away"):  # It dies between its commit and the summary.
        first.commit()
    scene.is_down = False
    second = scene.worker("b", first.logs)
    second.send("features", *requests(range(30, 70)))
    third = scene.worker("c", second.logs)
    with pytest.raises(Fenced):
        second.commit()
    third.send("features", *requests(range(70, 75)))
    third.commit()
    scene.worker("d", third.logs)  # It sends the last summary again.
    total = "SELECT sum(examples) FROM quality"
    assert scene.history(total, scene.sent[:2]) == [(30,)]
    assert (
        scene.history(total, scene.sent * 2)
        == scene.history(total)
        == [(75,)]
        == [(len(first.logs["features"]),)]
    )


def test_a_large_summary_is_committed_early_and_sent_in_parts(scene, monkeypatch):
    monkeypatch.setattr("pipeline.quality.summarizer._FULL_SUMS", 200)
    monkeypatch.setattr("pipeline.quality.summarizer._MESSAGE_SUMS", 100)
    scene = scene()
    rig = scene.worker()
    rig.send("features", *(request for n in range(600) for request in requests([n], T + n * MINUTE)))
    rig.commit("complete")
    assert {(1, 0), (1, 1), (2, 0)} <= {decode_summary(message).place for message in scene.sent}
    assert scene.history("SELECT count(*), sum(examples) FROM quality") == [(600, 600)]


def test_tag_values_are_bounded_each_day_across_commits_and_restarts(scene):
    scene = scene(monitor={"tags": ["country", "history"], "max_values": 5})
    rig = scene.worker()
    rig.pass_time(T + 2 * DAY, "actions")
    for batch, time_ms in enumerate([T, T + HOUR, T + DAY]):
        rig.send(
            "features",
            *(r for n in range(50) for r in requests([50 * batch + n], time_ms, history=50 * batch + n)),
        )
        rig.commit()
        rows = scene.history(
            f"SELECT count(DISTINCT history), sum(examples), sum(examples * (history = '{OTHER}')) "
            f"FROM quality WHERE country = 'BR' GROUP BY time_ms / {DAY}"
        )
    assert rows == [(6, 100, 95), (6, 50, 45)]


def test_slices_past_the_limit_are_one(scene):
    scene = scene(monitor={"max_slices": 3})
    rig = scene.worker()
    rig.send("features", *(request for n in range(10) for request in requests([n], country=f"c{n}")))
    rig.commit("complete")
    assert scene.history("SELECT country, examples FROM quality") == [
        (OTHER, 7),
        ("c0", 1),
        ("c1", 1),
        ("c2", 1),
    ]


def test_a_name_that_cannot_be_a_column_costs_only_itself(scene, caplog):
    scene = scene(features={"fields": FIELDS | {"Price": "float"}})
    rig = scene.worker()
    rig.send("features", *requests([0], price=1, Price=2, history=3))
    rig.commit("complete")
    assert scene.history('SELECT examples, "mean.history" FROM quality') == [(1, 3)]
    assert "would be one column" in caplog.text


@pytest.mark.parametrize(
    ("monitor", "message"),
    [
        ({"tags": ["contry"]}, 'Did you mean "country"?'),
        ({"tags": ["price"]}, "is a float"),
        ({"tags": [3]}, "Write a list of fields"),
        ({"features": ["absent"]}, "not a field of the examples"),
        ({"path": "state"}, "Give the history its own"),
        ({"max_slices": 0}, "more than zero"),
    ],
)
def test_a_wrong_monitor_table_is_explained(scene, monitor, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        scene(monitor=monitor)
