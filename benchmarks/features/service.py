"""`fifojoin run` on a real broker: each record format, each kind of output, the hook, and a restore."""

import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path

import msgspec
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from obstore.store import S3Store

from benchmarks.features.contest import Contest, Contestant, expect, run_peer, run_program
from benchmarks.features.spellings import Tables, encoder, published, read_tfrecords, write_job
from benchmarks.features.traffic import Traffic
from benchmarks.join.workload import Log
from devtools.kafka import Broker
from devtools.s3 import S3Server
from pipeline.records import tfrecord

REQUESTS = 2_000
_PARTITIONS = 2
_BUCKET = "bench"
_FORMATS = ("json", "sequence_example", "raw", "avro", "protobuf")
_HOOK = """
def enrich(example):
    example["history_length"] = len(example["history"])
    return example
"""

servers = ExitStack()  # Each starts when first needed, and all end with the benchmark.


@cache
def _broker() -> Broker:
    return servers.enter_context(Broker())


@cache
def _s3() -> S3Server:
    server = servers.enter_context(S3Server())
    server.create_bucket(_BUCKET)
    S3Store(_BUCKET, **server.settings).put("first", bytes(2**20))  # SeaweedFS makes a volume for the first.
    return server


class Topics:
    """Traffic in one record format, on the broker."""

    def __init__(self, traffic: Traffic, record_format: str, folder: Path) -> None:
        self.traffic, self._is_raw = traffic, record_format == "raw"
        self.names = [f"{side}-{uuid.uuid4().hex}" for side in ("features", "actions")]
        encode, settings = encoder(record_format, folder)
        self._tables: Tables = {
            "kafka": {"bootstrap.servers": _broker().address},
            "features": {"topic": self.names[0], **settings, "key": None, "time": None},
            "actions": {"topic": self.names[1]},
        }
        log, self.size_bytes = Log(_broker().address, {"linger.ms": 50}), 0
        logs = zip(
            self.names, (traffic.requests, traffic.actions), (encode, msgspec.json.encode), strict=True
        )
        for topic, records, encode in logs:
            _broker().create_topic(topic, _PARTITIONS)
            for record in records:
                log.send((record["ts"], topic, record["request_id"].encode(), value := encode(record)))
                self.size_bytes += len(value)
        log.flush()

    def write_job(self, folder: Path, changes: Tables) -> None:
        write_job(folder, _name(folder), self.traffic, {**self._tables, **changes})

    def joined(
        self,
        changes: Callable[[Path], Tables] = lambda _: {},
        read: Callable[[Path], Iterable[bytes]] = lambda at: read_tfrecords(published(at)),
    ) -> Contestant:
        return Contestant(
            lambda at: _run(at, "--close-windows"),
            lambda at, _: self.traffic.check(read(at), fields=not self._is_raw),
            lambda at: self.write_job(at, changes(at)),
        )


def _name(folder: Path) -> str:
    """Of a trial's job, and so of its group, its output topic and its prefix on S3."""
    return folder.name.replace("_", "-")


def _run(folder: Path, *flags: str) -> str:
    return run_program(folder, "fifojoin", "run", "job.toml", "--stop-at-end", *flags)


def formats(scale: int, folder: Path) -> Iterator[Contest]:
    traffic = Traffic(REQUESTS * scale)
    features = {f"format {name}": Topics(traffic, name, folder).joined() for name in _FORMATS}
    topics = Topics(traffic, "example", folder)
    yield Contest(traffic.count, "run, format example", topics.joined(), features)
    count = traffic.count + len(traffic.actions)
    baseline = Contestant(
        lambda at: run_peer(at, "consume", _broker().address, count, *topics.names),
        lambda _, printed: expect("the number of bytes read", int(printed), topics.size_bytes),
    )
    yield Contest(traffic.count, "a consumer that only reads", baseline, {"format example": topics.joined()})


def outputs(scale: int, folder: Path) -> Iterator[Contest]:
    topics = Topics(Traffic(REQUESTS * scale), "json", folder)

    def with_hook(at: Path) -> Tables:
        (at / "hooks.py").write_text(_HOOK)
        return {"output": {"transform": "hooks:enrich"}}

    features = {
        "hook": topics.joined(with_hook, _read_enriched),
        "gzip output": topics.joined(lambda _: {"output": {"compression": "gzip"}}),
        "S3 output": topics.joined(
            lambda at: {"output": {"path": f"s3://{_BUCKET}/{_name(at)}"}, "output.s3": _s3().settings},
            _read_s3,
        ),
        "topic output": topics.joined(lambda at: {"output": {"topic": _name(at)}}, _read_topic),
    }
    yield Contest(topics.traffic.count, "run, json to a folder", topics.joined(), features)


def summaries(scale: int, folder: Path) -> Iterator[Contest]:
    topics = Topics(Traffic(REQUESTS * scale), "json", folder)
    joined = topics.joined(lambda _: {"monitor": {"tags": ["country"], "ttl": "36500d"}})

    def check(at: Path, printed: str) -> None:
        joined.check(at, printed)
        run_program(at, "fifojoin", "monitor", "job.toml", "--stop-at-end")
        total = run_program(at, "fifokv", "sql", "quality", "SELECT sum(examples) FROM quality").split()[-1]
        expect("the number of examples in the history", float(total), topics.traffic.count)

    features = {"run with [monitor]": replace(joined, check=check)}
    yield Contest(topics.traffic.count, "run, json to a folder", topics.joined(), features)


def restore(scale: int, folder: Path) -> Iterator[Contest]:
    """The window is a day, so all requests are state. Both runs store them all, then close their windows."""
    topics = Topics(Traffic(REQUESTS * scale), "example", folder)
    joined = topics.joined(lambda _: {"join": {"window": "1d"}})

    def lose_the_store(at: Path) -> None:
        joined.prepare(at)
        _run(at)
        shutil.rmtree(at / "state")

    features = {"restore from Kafka": replace(joined, prepare=lose_the_store)}
    yield Contest(topics.traffic.count, "run, the first time", joined, features)


def _read_enriched(folder: Path) -> Iterator[bytes]:
    for example in read_tfrecords(published(folder)):
        expect("whether the hook's feature is there", b"history_length" in example, True)
        yield example


def _read_s3(folder: Path) -> Iterator[bytes]:
    store = S3Store(_BUCKET, **_s3().settings)
    for found in store.list(f"{_name(folder)}/examples").collect():
        yield from tfrecord.read_records(BytesIO(store.get(found["path"]).bytes()))


def _read_topic(folder: Path) -> Iterator[bytes]:
    settings = {"bootstrap.servers": _broker().address, "group.id": "unused", "enable.auto.commit": False}
    with closing(Consumer({**settings, "enable.partition.eof": True, "fetch.wait.max.ms": 10})) as consumer:
        open_partitions = set(consumer.list_topics(_name(folder)).topics[_name(folder)].partitions)
        consumer.assign([TopicPartition(_name(folder), n, OFFSET_BEGINNING) for n in open_partitions])
        while open_partitions and (message := consumer.poll(10)) is not None:
            if message.error():
                open_partitions.discard(message.partition())
            else:
                yield message.value() or b""


SUITES = {"formats": formats, "outputs": outputs, "restore": restore, "summaries": summaries}
