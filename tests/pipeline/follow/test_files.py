import random
import shutil

import pytest
from msgspec.structs import replace

from pipeline.errors import Failure, UsageError
from pipeline.follow import files
from pipeline.follow.output import follow, load_for_reading, read_spec
from pipeline.output.entry import File, encode_entry
from tests.pipeline.follow.reading import file_follower, records, steps
from tests.pipeline.follow.writer import Writer

PAST_THE_LOG = 90  # commits, after which the first entries have been pruned


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def test_follower_gets_each_commit_once_as_the_output_grows(tmp_path):
    writer = Writer(tmp_path, partitions=2)
    follower = file_follower(writer.job)
    assert records(follower) == []
    for partition in (1, 0, 0):
        committed = writer.commit(3, partition, hours=(0, 1))
        assert records(follower) == committed
        assert records(follower) == []


def test_backlog_is_read_hour_by_hour_across_partitions(tmp_path):
    writer = Writer(tmp_path, partitions=2)
    first, second = (
        [writer.commit(1, partition, hours=[hour])[0] for hour in range(3)] for partition in (0, 1)
    )
    found = records(file_follower(writer.job))
    assert [set(found[at : at + 2]) for at in (0, 2, 4)] == [
        set(pair) for pair in zip(first, second, strict=True)
    ]


@pytest.mark.parametrize(
    "output", [{}, {"partition_by": "none", "compression": "gzip"}, {"partition_by": "day"}]
)
def test_every_position_resumes_with_just_the_rest(tmp_path, output):
    writer = Writer(tmp_path, partitions=2, **output)
    for hour in range(3):
        writer.commit(2, hour % 2, hours=(hour + 1, hour), sealed_hour=hour)
    found = steps(file_follower(writer.job))
    for count in range(PAST_THE_LOG):
        writer.commit(1, 0, hours=[3] if count % 10 == 0 else [], sealed_hour=3)
    assert 1 not in writer.destination.numbers(0)
    for done, (_, position) in enumerate(found, 1):
        rest = records(file_follower(writer.job, position))
        assert sorted([record for record, _ in found[:done]] + rest) == sorted(writer.written)


@pytest.mark.parametrize("seed", range(3))
def test_shards_that_restart_at_random_share_all_examples_once(tmp_path, seed):
    draw, writer = random.Random(seed), Writer(tmp_path, partitions=2)
    positions, seen = [None] * 3, [[], [], []]
    for turn in range(12):
        for _ in range(draw.choice([1, 3, PAST_THE_LOG])):
            hours = draw.sample(range(turn, turn + 3), draw.choice([0, 0, 0, 1, 2]))
            writer.commit(draw.randint(1, 3), draw.random() < 0.1, hours, sealed_hour=turn)
        for index in range(3):
            found = steps(file_follower(writer.job, positions[index], (index, 3)))
            for record, positions[index] in found if turn == 11 else found[: draw.randint(0, len(found))]:
                seen[index].append(record)
    assert all(seen)
    assert sorted(seen[0] + seen[1] + seen[2]) == sorted(writer.written)


def test_commit_is_read_only_once_its_files_have_appeared(tmp_path):
    writer = Writer(tmp_path)
    follower = file_follower(writer.job)
    published, staged = writer.commit(2), writer.commit(2, publish=False)
    assert records(follower) == published
    writer.destination.publish(writer.entries[0])
    assert records(follower) == staged


def test_reader_that_stops_at_the_end_tells_of_an_unpublished_commit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(files, "_PUBLISH_S", 0.01)
    writer = Writer(tmp_path)
    published, staged = writer.commit(2), writer.commit(2, publish=False)
    found = steps(file_follower(writer.job, stop_at_end=True))
    assert [record for record, _ in found] == published
    assert "has not published" in caplog.text
    writer.destination.publish(writer.entries[0])
    assert records(file_follower(writer.job, found[-1][1])) == staged


def test_end_is_where_the_output_stood_at_the_start(tmp_path):
    writer = Writer(tmp_path)
    writer.commit(1)
    stretches = follow(file_follower(writer.job, stop_at_end=True), is_patient=False)
    assert next(stretches)
    writer.commit(1)
    assert list(filter(None, stretches)) == []


def test_entry_that_a_stale_writer_made_under_a_pruned_number_is_not_believed(tmp_path):
    writer = Writer(tmp_path)
    for _ in range(PAST_THE_LOG):
        writer.commit(1)
    number = writer.destination.numbers(0)[0] - 1
    stale = replace(writer.entries[0], number=number, files=[File("x", "examples/never.tfrecord", 1, 17)])
    (writer.out / f"_commits/00000/{number:012}.json").write_bytes(encode_entry(stale))
    assert records(file_follower(writer.job)) == writer.written


def left_behind(tmp_path, commits, **output):
    """A position after hour 0's first commit, in an output that has gone on to hour 5."""
    writer = Writer(tmp_path, **output)
    writer.commit(1)
    position = steps(file_follower(writer.job))[-1][1]
    for count in range(commits):
        hour = count * 6 // commits
        writer.commit(1, hours=[hour], sealed_hour=hour)
    return writer, position


def still_there(writer):
    return writer.written[-len(writer.files()) :]


@pytest.mark.parametrize("commits", [12, 2 * PAST_THE_LOG])
def test_examples_that_the_retention_took_are_never_skipped_silently(tmp_path, caplog, commits):
    writer, position = left_behind(tmp_path, commits, retention="2h")
    with pytest.raises(Failure, match=r"(?s)deleted.*--accept-data-loss"):
        records(file_follower(writer.job, position))
    assert records(file_follower(writer.job, position, accept_data_loss=True)) == still_there(writer)
    assert "deleted" in caplog.text


@pytest.mark.parametrize("commits", [12, 2 * PAST_THE_LOG])
def test_new_reader_starts_with_what_the_retention_left_and_says_so(tmp_path, caplog, commits):
    writer, _ = left_behind(tmp_path, commits, retention="2h")
    assert records(file_follower(writer.job)) == still_there(writer)
    assert "retention has deleted" in caplog.text


def test_old_folder_that_something_else_deleted_is_noticed_too(tmp_path):
    writer, position = left_behind(tmp_path, 2 * PAST_THE_LOG)
    shutil.rmtree(writer.files()[0].parent)
    with pytest.raises(Failure, match="oldest folders"):
        records(file_follower(writer.job, position))


def test_deletion_of_what_was_already_read_is_no_loss(tmp_path):
    writer, _ = left_behind(tmp_path, 6, retention="2h")
    position = steps(file_follower(writer.job))[-1][1]
    later = [writer.commit(1, hours=[7], sealed_hour=7)[0] for _ in range(PAST_THE_LOG)]
    assert records(file_follower(writer.job, position)) == later


def test_accepted_loss_of_a_half_read_file_skips_nothing_of_the_next(tmp_path):
    writer = Writer(tmp_path)
    writer.commit(3)
    later, position = writer.commit(3), steps(file_follower(writer.job))[1][1]
    writer.files()[0].unlink()
    assert records(file_follower(writer.job, position, accept_data_loss=True)) == later


def test_file_cut_between_two_records_is_refused(tmp_path):
    writer = Writer(tmp_path)
    writer.commit(2)
    [path] = writer.files()
    path.write_bytes(path.read_bytes()[:17])
    with pytest.raises(Failure, match="has 17 bytes, and was committed with 34"):
        records(file_follower(writer.job))


@pytest.mark.parametrize("commits", [0, 2, 5])
def test_position_in_another_output_is_refused(tmp_path, commits):
    one, other = Writer(tmp_path / "one"), Writer(tmp_path / "other")
    one.commit(1), one.commit(1)
    for _ in range(commits):
        other.commit(1)
    with pytest.raises(Failure, match="another output"):
        records(file_follower(other.job, steps(file_follower(one.job))[-1][1]))


@pytest.mark.parametrize(
    ("position", "shard", "error", "text"),
    [
        (b'{"version": 1, "shard": [0, 2]}', (1, 2), UsageError, "lost or repeated"),
        (None, (2, 2), UsageError, "no shard 2 of 2"),
        (b'{"version": 2}', (0, 1), Failure, "format 2"),
        (b'{"vers', (0, 1), Failure, "damaged"),
    ],
)
def test_wrong_position_or_shard_is_refused(tmp_path, position, shard, error, text):
    with pytest.raises(error, match=text):
        file_follower(Writer(tmp_path).job, position, shard)


def test_patient_reader_outlasts_an_output_that_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.follow.output._RETRY_S", 0)
    writer = Writer(tmp_path)
    writer.commit(1)
    commits, aside = writer.out / "_commits", tmp_path / "aside"
    commits.rename(aside)
    commits.touch()
    with pytest.raises(Failure, match="Cannot read the output"):
        next(follow(file_follower(writer.job), is_patient=False))
    stretches = follow(file_follower(writer.job), is_patient=True)
    assert next(stretches) is None
    commits.unlink()
    aside.rename(commits)
    assert next(stretches).path == str(writer.files()[0])


def test_reader_of_files_needs_none_of_the_kafka_settings(tmp_path):
    spec = read_spec(load_for_reading(Writer(tmp_path).path))
    assert [feature.name for feature in spec.features if feature.role == "label"] == ["click"]
