from datetime import timedelta
from random import Random

import pytest

import fifokv
from pipeline.errors import Failure
from pipeline.kafka.cluster import Topic
from pipeline.replica import checkpoint
from pipeline.replica.checkpoint import Checkpoint
from tests.fifokv.faulty_disk import FaultyDisk, restore
from tests.fifokv.stores import numbered, open_small

TOPIC = Topic("id", 4)
STORED = Checkpoint(1, "t", "id", 4, 1000, {0: 7, 1: 9})


def test_a_replica_goes_on_from_its_offsets_unless_it_has_more_to_serve():
    assert checkpoint.resume(STORED, "t", TOPIC, [0, 1, 2], 500).offsets == {0: 7, 1: 9, 2: 0}
    assert checkpoint.resume(STORED, "t", TOPIC, [0, 1], 2000).offsets == {0: 0, 1: 0}


@pytest.mark.parametrize(
    ("topic", "partitions", "cause"),
    [
        (Topic("new", 4), [0, 1], "another topic"),
        (Topic("id", 8), [0, 1], "grown"),
        (TOPIC, [0], "leaves out"),
    ],
)
def test_a_store_that_would_differ_from_a_new_replica_is_refused(topic, partitions, cause):
    with pytest.raises(Failure, match=cause):
        checkpoint.resume(STORED, "t", topic, partitions, 1000)


def test_a_table_with_keys_of_its_own_does_not_become_a_replica(tmp_path):
    with fifokv.open(tmp_path) as store:
        store.table("t", timedelta(hours=1)).put(b"local", b"1")
        with pytest.raises(Failure, match="came from no topic"):
            checkpoint.load(store.table("t"))


def test_after_a_power_cut_the_stored_offsets_are_never_ahead_of_the_records(tmp_path):
    dice, images, keys = Random(1), [], list(numbered(12))
    disk = FaultyDisk(tmp_path / "live", lambda _: images.append(disk.after_power_cut(dice)))
    with open_small(disk.root, disk=disk) as store:
        table, position = store.table("t", timedelta(hours=1)), Checkpoint(1, "t", "id", 1, 1000, {})
        for offset, key in enumerate(keys):
            table.put(key, bytes(1000))
            if offset % 4 == 3:
                position.save(table, {0: offset + 1})
    offsets = set()
    for image in filter(None, images):
        with open_small(restore(image, tmp_path / "cut"), read_only=True) as store:
            for table in map(store.table, store.table_names()):
                offsets.add(offset := checkpoint.load(table).offsets[0] if table.metadata else 0)
                assert None not in table.get_many(keys[:offset])
    assert offsets == {0, 4, 8, 12}
