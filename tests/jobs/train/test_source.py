import pytest
import tensorflow as tf

from jobs.train.source import Source
from pipeline.errors import Failure
from tests.jobs.train.backfilled import action, backfilled, request
from tests.pipeline.follow.writer import Writer
from tests.service import eventually

# With the servers' tests, so that one process imports TensorFlow for all of these.
pytestmark = pytest.mark.xdist_group("kafka")


def read(source, position=None):
    dataset = source.dataset(4, position, stop_at_end=True).prefetch(8)
    return [(batch.numpy().tolist(), after) for batch, after in dataset]


def flat(batches):
    return sorted(record for batch, _ in batches for record in batch)


@pytest.mark.parametrize("where", ["folder", "gzip", "s3", "topic"])
def test_position_after_any_batch_resumes_with_just_the_rest(tmp_path, request, where):
    output = {"compression": "gzip"} if where == "gzip" else {}
    if where == "s3":
        s3 = request.getfixturevalue("s3")
        s3.create_bucket("source")
        output = {"path": "s3://source/out", "s3": s3.settings}
    if where == "topic":
        output = {"broker": request.getfixturevalue("broker")}
    writer = Writer(tmp_path, partitions=2, **output)
    writer.commit(9, 0), writer.commit(4, 1)
    source = Source(writer.path)
    batches = eventually(lambda: flat(found := read(source)) == sorted(writer.written) and found)
    assert max(len(batch) for batch, _ in batches) == 4
    for done, (_, position) in enumerate(batches, 1):
        assert flat(batches[:done] + read(source, position)) == sorted(writer.written)


def test_dataset_waits_for_more_and_beats_meanwhile(tmp_path):
    writer = Writer(tmp_path)
    batches = (batch.numpy().tolist() for batch, _ in Source(writer.path).dataset(heartbeat=True))
    for _ in range(2):
        assert next(batches) == []
        committed = writer.commit(3)
        assert next(filter(None, batches)) == committed


def test_position_is_kept_in_a_checkpoint_as_the_manual_shows(tmp_path):
    writer = Writer(tmp_path)
    writer.commit(6)
    source, saved, restored = Source(writer.path), tf.Variable(b""), tf.Variable(b"")
    saved.assign(read(source, saved)[0][1])
    tf.train.Checkpoint(position=restored).read(tf.train.Checkpoint(position=saved).write(tmp_path / "state"))
    assert flat(read(source, restored)) == writer.written[4:]


def test_loss_of_a_file_stops_the_dataset_with_the_cause(tmp_path):
    writer = Writer(tmp_path)
    writer.commit(1)
    writer.files()[0].unlink()
    source = Source(writer.path)
    with pytest.raises(tf.errors.OpError, match="was deleted"):
        read(source)
    assert isinstance(source.failure, Failure)


def test_spec_parses_missing_and_list_fields(tmp_path):
    requests = [request(0, tags=["a", "b"], price=1.5), request(1)]
    fields = {"tags": "string", "price": "float"}
    source = Source(backfilled(tmp_path, requests, [action(1)], features={"fields": fields}))
    parsed = source.parse(read(source)[0][0])
    assert parsed["tags"].to_list() == [[b"a", b"b"], []]
    assert parsed["price"].to_list() == [[1.5], []]
    assert parsed["click"].numpy().tolist() == [0, 1]
    assert parsed["join_key"].numpy().tolist() == [b"0", b"1"]


def test_spec_pads_lists_of_items_with_the_weight_zero(tmp_path):
    requests = [request(0, items=[{"id": "a", "price": 2}, {"id": "b"}]), request(1, items=[{"id": "c"}])]
    job = backfilled(
        tmp_path,
        requests,
        [action(0, item="b")],
        features={"items": "items", "item_key": "id", "item_fields": {"price": "float"}},
        actions={"item": "item"},
        output={"listwise": True},
    )
    parsed = Source(job).parse(read(Source(job))[0][0])
    assert parsed["price"].to_list() == [[[2.0], []], [[]]]
    assert parsed["click"].numpy().tolist() == [[0, 1], [0, 0]]
    assert parsed["sample_weight"].numpy().tolist() == [[1, 1], [1, 0]]
