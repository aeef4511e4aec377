"""Replicas on the real broker."""

import itertools
import json
import random
import shutil
import signal
import threading
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from pipeline.kafka.partitioners import murmur2
from tests.jobs.serve.nodes import contents
from tests.service import Service, eventually, now_ms

pytestmark = pytest.mark.xdist_group("kafka")


class Topic:
    def __init__(self, broker):
        self.broker, self.name = broker, f"served-{uuid.uuid4().hex[:8]}"
        self.flags = ["--kafka", broker.address, "--topic", self.name, "--ttl", "1h"]

    def create(self, partitions, config=None):
        self.broker.create_topic(self.name, partitions, config)
        return self

    def send(self, records, partitioner="murmur2_random", **options):
        producer = Producer({"bootstrap.servers": self.broker.address, "partitioner": partitioner})
        producer.list_topics(self.name)
        for key, value in records:
            producer.produce(self.name, value, key, **options)
        assert producer.flush(60) == 0


@pytest.fixture
def topic(broker):
    return Topic(broker)


def test_a_replica_that_is_killed_and_wiped_under_writes_ends_equal_with_nothing_lost(nodes, topic):
    flags = [*topic.flags, "--topic-partitions", 3]
    one, two = (nodes.start(*flags, name=name) for name in ("one", "two"))
    acknowledged, is_over = {}, threading.Event()

    def write(node, prefix):
        """Also overwrites and deletes keys that the other writer uses, so that order matters."""
        dice = random.Random(prefix)
        with node.client() as client:
            for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
                key, value = b"%b%d" % (prefix, number), dice.randbytes(dice.choice([10, 2**16]))
                shared = [f"shared{dice.randrange(8)}" for _ in range(2)]
                client.pipeline(False).set(shared[0], key).delete(shared[1]).set(key, value).execute()
                acknowledged[key] = value
                assert client.get(key) == value

    def let_writes_go_on(*writers):
        goal = len(acknowledged) + 60
        eventually(lambda: len(acknowledged) > goal or any(w.done() and w.result() for w in writers))

    with ThreadPoolExecutor() as pool:
        try:
            steady, doomed = pool.submit(write, one.ready(), b"a"), pool.submit(write, two.ready(), b"b")
            eventually(lambda: b"b30" in acknowledged or (doomed.done() and doomed.result()))
            two.stop(signal.SIGKILL)
            assert isinstance(doomed.exception(), redis.ConnectionError)
            let_writes_go_on(steady)
            shutil.rmtree(two.path)
            before = acknowledged.copy()
            two = nodes.start(*flags, name="two").ready()
            assert two.client().mget(list(before)) == list(before.values())
            again = pool.submit(write, two, b"c")
            let_writes_go_on(steady, again)
        finally:
            is_over.set()
    assert steady.result() is again.result() is None
    eventually(
        lambda: acknowledged.items() <= contents(one.client()).items() == contents(two.client()).items()
    )
    expiries = [node.client().pttl("a0") for node in (one, two, one)]
    assert expiries == sorted(expiries, reverse=True), "the key expires at the same moment on both"


def test_a_connection_reads_its_own_writes_and_a_restart_goes_on_from_its_offsets(nodes, topic):
    node = nodes.start(*topic.create(2, {"max.message.bytes": 100_000}).flags).ready()
    with node.wire() as wire:
        replies = wire.ask(*(words for n in range(50) for words in [("SET", "k", n), ("GET", "k")]))
        assert replies[1::2] == [b"%d" % number for number in range(50)]
        for number in range(3):  # One at a time too, and for long enough to be a habit.
            assert [wire.ask(("SET", "k", number)) for _ in range(6)] == [[b"OK"]] * 6
            assert [wire.ask(("GET", "k")) for _ in range(8)] == [[b"%d" % number]] * 8
        asked = [("MSET", "", "no key", "e", ""), ("DEL", "k", "x"), ("MGET", "k", "", "e"), ("SCAN", 0)]
        assert wire.ask(*asked) == [b"OK", 1, [None, b"no key", b""], [b"0", [b"", b"e"]]]
        refusal, absent = wire.ask(("MSET", "small", 1, "large", bytes(100_000)), ("GET", "small"))
        assert ("max.message.bytes" in refusal, absent) == (True, None)
    assert node.stop() == 0
    topic.send([(b"e", None), (b"new", b"while it was down")])
    node = nodes.start(*topic.flags).ready()
    assert contents(node.client()) == {b"": b"no key", b"new": b"while it was down"}
    assert node.metric("fifokv_replica_applied_total") == 2
    assert node.stop() == 0
    with pytest.raises(redis.ReadOnlyError, match="without its --topic"):
        nodes.start().client().set("astray", 1)


def test_a_replica_that_cannot_catch_up_says_loading(nodes, topic):
    topic.create(1).send([(b"%d" % number, bytes(100_000)) for number in range(20)])
    node = nodes.start(*topic.flags, "--max-size", "500KB")
    node.logged("is waiting.*limit of 500,000")
    with node.wire() as wire:
        assert {reply[:7] for reply in wire.ask(("PING",), ("GET", "0"), ("SET", "a", 1))} == {"LOADING"}
    assert (node.client().info()["loading"], node.http("/readyz")[0]) == (1, 503)
    assert node.metric("fifokv_replica_lag_records") > 0
    node.stop(signal.SIGKILL)
    assert len(contents(nodes.start(*topic.flags).ready().client())) == 20


def test_an_existing_topic_is_served_read_only_and_expires_by_its_records_times(nodes, topic):
    topic.create(1).send([(b"old", b"1")], timestamp=now_ms() - 2 * 3_600_000)
    topic.send([(b"half", b"2"), (None, b"no key"), (b"replaced", b"3")], timestamp=now_ms() - 1_800_000)
    topic.send([(b"replaced", b"4")], timestamp=now_ms() - 2 * 3_600_000)
    node = nodes.start(*topic.flags, "--read-only").ready()
    with node.client() as client:
        assert contents(client) == {b"half": b"2"} and 1500 < client.ttl("half") <= 1800
        assert node.metric("fifokv_replica_skipped_total") == 1
        with pytest.raises(redis.ReadOnlyError):
            client.delete("half")
        topic.send([(b"live", b"5")])
        eventually(lambda: client.get("live") == b"5")


def test_a_jobs_features_are_served_by_the_key_in_their_field(nodes, broker):
    with closing(Service(broker, nodes.folder)) as service:
        service.create_topics()
        service.settings["store"]["ttl"] = "1h"
        service.send("features", [record := {"key": 42, "ts": now_ms(), "text": "logged"}])
        node = nodes.start("--job", service.job_file())
        flags = ["--kafka", broker.address, "--topic", service.topics["features"], "--ttl", "1h"]
        keyless = nodes.start(*flags, "--read-only", name="keyless")
        assert json.loads(node.ready().client().get(42)) == record
        assert keyless.wait() == 1 and "name a job file with --job" in keyless.log


def test_nodes_share_the_partitions_and_name_the_one_that_a_key_is_in(nodes, topic):
    keys = [b"key%d" % number for number in range(40)]
    topic.create(4).send((key, key) for key in keys)
    low, high = (nodes.start(*topic.flags, "--partitions", part, name=part) for part in ("0-1", "2,3"))
    misled = nodes.start(*topic.flags, "--partitions", "0", "--read-only", "--partitioner", "crc32")
    for node, served in ((low, (0, 1)), (high, (2, 3))):
        assert contents(node.ready().client()).keys() == {k for k in keys if murmur2(k) % 4 in served}
    key = next(key for key in keys if murmur2(key) % 4 == 3)
    with low.wire() as wire:
        assert {reply[:11] for reply in wire.ask(("GET", key), ("SET", key, 1))} == {"WRONGNODE 3"}
    assert high.client().pipeline().set(key, "new").get(key).execute() == [True, b"new"]
    assert any(murmur2(key) % 4 == 0 != zlib.crc32(key) % 4 for key in keys)
    assert misled.wait() == 1 and "Name the producers' --partitioner" in misled.log


def test_a_replica_stops_where_the_topic_can_no_longer_keep_it_equal(nodes, topic, broker):
    brief = nodes.start(*Topic(broker).create(1, {"retention.ms": 60_000}).flags, name="brief")
    topic.create(1).send([(b"stale", b"1")])
    misset = nodes.start(*topic.flags, "-X", "max.in.flight=9", name="misset")
    assert nodes.start(*topic.flags).ready().stop() == 0
    topic.send([(b"stale", None), (b"kept", b"2")])
    admin = AdminClient({"bootstrap.servers": broker.address})
    [deleted] = admin.delete_records([TopicPartition(topic.name, 0, 2)]).values()
    deleted.result()
    late, new = (
        nodes.start(*topic.flags),
        nodes.start(*topic.flags, "-X", "message.timeout.ms=300", name="new"),
    )
    assert late.wait() == 1 and "deleted the offsets 1 to 1" in late.log
    assert contents(new.ready().client()) == {b"kept": b"2"}
    assert misset.wait() == 2 and "max.in.flight" in misset.log
    broker.delete_topic(topic.name)
    with new.wire() as wire:
        unconfirmed, value = wire.ask(("SET", "kept", 3), ("GET", "kept"))
        assert (unconfirmed[:32], value) == ("TRYAGAIN Kafka has not confirmed", b"2")
    topic.create(1)
    assert new.wait() == 1 and "Delete the store's folder" in new.log
    assert brief.wait() == 1 and "retention.ms=3600000 or more" in brief.log
