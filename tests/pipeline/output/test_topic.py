import struct
from contextlib import closing

import pytest

from devtools.kafka import Broker
from pipeline.job import load_job
from pipeline.join.clock import NEVER
from pipeline.join.position import Position
from pipeline.kafka.inputs import Topics
from pipeline.output.commit_log import CommitLog
from pipeline.output.topic import TopicDestination
from tests.service import Service, eventually

_BATCH_HEAD = struct.Struct(">qi9xh")  # the first offset, the size after these 12 bytes, the attributes
_IS_MARKER = 0x20


def drop_last_marker(folder):
    """Leaves a stopped broker's partition as if the coordinator had skipped it."""
    [segment] = folder.glob("*.log")
    data, end = segment.read_bytes(), 0
    while end < len(data):
        start, (_, size, attributes) = end, _BATCH_HEAD.unpack_from(data, end)
        end += 12 + size
    assert attributes & _IS_MARKER
    segment.write_bytes(data[:start])
    for derived in (*folder.glob("*index"), *folder.glob("*.snapshot")):
        derived.unlink()


class Owner:
    """Writes the examples "0", "1" and so on, from wherever the commit log has come to."""

    def __init__(self, job):
        self.destination = TopicDestination(job)
        self.destination.prepare(1, b"{}")
        self._log = CommitLog(job, Topics(job, formats=None).describe(), self.destination, 0, "owner")

    def write_until(self, count):
        entry = self._log.claim(Position.start)
        staging = self.destination.stage(entry)
        staging.add_examples(0, [[b"%d" % at] for at in range(entry.position.features.offset, count)])
        self._log.commit(
            self._log.next_entry(entry, Position.start(count), NEVER, [], "running"), entry, staging
        )


@pytest.mark.parametrize("skipped", [["", ".commits"], [".commits"], [""]], ids=["both", "entry", "examples"])
def test_a_commit_whose_markers_kafka_skipped_is_written_once(java, tmp_path, skipped):
    with Broker() as broker, closing(Service(broker, tmp_path)) as service:
        service.create_topics()
        service.write_to_topic()
        job = load_job(service.job_file())
        owner = Owner(job)
        with closing(owner.destination):
            owner.write_until(2)
            owner.destination.take_over(0)  # Waits for the markers.
            broker.stop()
            for suffix in skipped:
                drop_last_marker(broker.data_folder / f"{job.output.topic}{suffix}-0")
            broker.start()
            owner.write_until(3)  # With the same clients, which have yet to hear of the restart.
            owner.destination.take_over(0)
        assert eventually(lambda: service.read_topic(job.output.topic)) == [b"0", b"1", b"2"]
