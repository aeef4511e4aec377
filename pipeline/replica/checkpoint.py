"""How far a table has followed its topic. It is kept in the table's metadata, under "replica"."""

import msgspec

import fifokv
from pipeline.errors import Failure
from pipeline.kafka.cluster import Topic

VERSION = 1
METADATA_KEY = "replica"
START_AFRESH = "Delete the store's folder or name another, and the replica fills it from the topic."


class Checkpoint(msgspec.Struct):
    version: int
    topic: str
    topic_id: str
    partitions: int
    ttl_ms: int
    offsets: dict[int, int]  # The table durably has every live record below these.

    def save(self, table: fifokv.Table, offsets: dict[int, int]) -> None:
        table.flush()  # First, or a power cut could leave offsets that are ahead of the data.
        stored = msgspec.to_builtins(msgspec.structs.replace(self, offsets=offsets), str_keys=True)
        table.set_metadata({**table.metadata, METADATA_KEY: stored})
        self.offsets = offsets

    def check(self, name: str, topic: Topic) -> None:
        if topic.id != self.topic_id:
            raise Failure(
                f'The store was filled from an earlier or another topic "{self.topic}", not from this '
                f'"{name}".\n{START_AFRESH}'
            )
        if topic.partitions != self.partitions:
            raise Failure(
                f'Topic "{name}" has grown from {self.partitions} to {topic.partitions} partitions, so the '
                "writes of a key no longer have one order.\nServe a new topic from a new folder."
            )


def load(table: fifokv.Table) -> Checkpoint | None:
    """None for an empty table that has followed no topic."""
    if (stored := table.metadata.get(METADATA_KEY)) is None:
        if next(table.scan_stamps(), None):
            raise Failure(
                f"Table {table.name!r} has keys that came from no topic, so other replicas would lack them.\n"
                "Name a new table or a new folder."
            )
        return None
    if stored["version"] != VERSION:
        raise Failure(
            f"Table {table.name!r} has replica format {stored['version']}, and this release reads format "
            f"{VERSION}.\n{START_AFRESH}"
        )
    return msgspec.convert(stored, Checkpoint, str_keys=True)


def resume(
    stored: Checkpoint | None, name: str, topic: Topic, partitions: list[int], ttl_ms: int
) -> Checkpoint:
    """Where a replica with these settings goes on from."""
    offsets = dict.fromkeys(partitions, 0)
    if stored:
        stored.check(name, topic)
        if left_out := sorted(stored.offsets.keys() - offsets.keys()):
            raise Failure(
                f'The store holds partition {left_out[0]} of "{name}", which --partitions leaves out.\n'
                f"{START_AFRESH}"
            )
        if ttl_ms <= stored.ttl_ms:  # A longer TTL brings back records that the table has dropped.
            offsets |= stored.offsets
    return Checkpoint(VERSION, name, topic.id, topic.partitions, ttl_ms, offsets)
