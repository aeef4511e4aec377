"""Following a topic on the real broker, and files on the real S3 server."""

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from pipeline.errors import Failure, UsageError
from pipeline.follow import backlog
from pipeline.follow.bookmark import read_bookmark
from pipeline.follow.output import follow, load_for_reading, read_spec
from pipeline.follow.topic import TopicFollower
from tests.pipeline.follow.reading import file_follower, records, steps
from tests.pipeline.follow.writer import Writer
from tests.service import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def batches(job, position=None, shard=(0, 1), stop_at_end=True, accept_data_loss=False):
    follower = TopicFollower(job, read_bookmark(position, shard), stop_at_end, accept_data_loss, batch_size=4)
    return follow(follower, is_patient=False)


def values(found):
    return sorted(value for batch in found if batch for value in batch.values)


def settled(writer):
    """A commit returns a moment before its transaction's markers are written."""
    eventually(lambda: values(batches(writer.job)) == sorted(writer.written))
    return writer


@pytest.fixture
def writer(tmp_path, broker):
    writer = Writer(tmp_path, partitions=2, broker=broker)
    writer.commit(5, 0), writer.commit(6, 1), writer.commit(2, 0)
    yield settled(writer)
    writer.destination.close()


def test_every_position_in_a_topic_resumes_with_just_the_rest(writer):
    found = list(filter(None, batches(writer.job)))
    assert max(len(batch.values) for batch in found) == 4
    for done, batch in enumerate(found, 1):
        assert values([*found[:done], *batches(writer.job, batch.position)]) == sorted(writer.written)
    assert read_spec(load_for_reading(writer.path)).format == "example"


def test_topic_is_followed_as_it_grows_and_aborted_examples_are_never_seen(writer, broker):
    stream, seen = batches(writer.job, stop_at_end=False), []
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": writer.job.name})
    producer.init_transactions(30)
    for later_commits in (0, 1):
        producer.begin_transaction()
        producer.produce(writer.job.output.topic, b"aborted", partition=0)
        producer.flush(30)
        for _ in range(later_commits):
            writer.commit(3, 0)
        producer.abort_transaction(30)
        while len(values(seen)) < len(writer.written):
            seen.append(next(stream))
        assert values(seen) == sorted(writer.written)


def test_shards_share_a_topic_by_partition(writer):
    shares = [values(batches(writer.job, shard=(index, 2))) for index in range(2)]
    assert [len(share) for share in shares] == [7, 6]
    assert sorted(shares[0] + shares[1]) == sorted(writer.written)
    with pytest.raises(UsageError, match="no more shards than partitions"):
        values(batches(writer.job, shard=(0, 3)))


def test_examples_that_kafka_deleted_are_never_skipped_silently(writer, broker, caplog):
    position = next(filter(None, batches(writer.job, shard=(1, 2)))).position
    admin = AdminClient({"bootstrap.servers": broker.address})
    [deleted] = admin.delete_records([TopicPartition(writer.job.output.topic, 1, 5)]).values()
    deleted.result(30)
    with pytest.raises(Failure, match=r"(?s)deleted the offsets before 5.*--accept-data-loss"):
        values(batches(writer.job, position, (1, 2)))
    assert values(batches(writer.job, position, (1, 2), accept_data_loss=True)) == [b"10"]
    caplog.clear()
    assert values(batches(writer.job, shard=(1, 2))) == [b"10"]
    assert "deleted the offsets before 5" in caplog.text


def test_position_in_another_topic_is_refused(writer, tmp_path, broker):
    other = Writer(tmp_path / "other", partitions=2, broker=broker)
    with pytest.raises(Failure, match="another output"):
        values(batches(other.job, next(filter(None, batches(writer.job))).position))


def test_files_on_s3_are_followed_from_the_log_and_from_a_listing(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(backlog, "_TRUSTED_ENTRIES", 2)
    s3.create_bucket("follow")
    writer = Writer(tmp_path, path="s3://follow/out", s3=s3.settings, compression="gzip")
    follower, first = file_follower(writer.job), writer.commit(3, hours=(0, 1))
    found = steps(follower)
    assert [record for record, _ in found] == first
    later = [record for hour in range(1, 4) for record in writer.commit(2, hours=[hour])]
    writer.commit(1, publish=False)
    assert records(follower) == later
    assert records(file_follower(writer.job, found[1][1])) == first[2:] + later
