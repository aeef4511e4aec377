"""Runs a Faust app whose agent hands a topic's records to a handler: in order, with no gap, at least once."""

import asyncio
import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol, cast

import faust
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy

from jobs.faust_app.driver import Batch, Consumer, Transport
from jobs.faust_app.settings import aiokafka_settings
from pipeline.errors import Failure
from pipeline.kafka.cluster import TIMEOUT_S
from pipeline.model import Record

for _name in ("faust", "mode", "aiokafka", "jobs.faust_app"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)  # What ends the app is raised.


class Handler(Protocol):
    """All calls come from one thread. One that blocks holds up the reading."""

    def begin(self, partition: int, committed: int | None) -> int:
        """The partition is this process's now. Returns the offset to read it from."""

    def forget(self) -> None:
        """The group is rebalancing. Each partition that stays will begin again."""

    def take(self, partition: int, records: Sequence[Record], reached: int) -> None: ...

    def checkpoint(self) -> Mapping[int, int]:
        """The offsets below which nothing needs to be read again."""


def run_app(
    kafka: Mapping[str, Any],
    group: str,
    topic: str,
    handler: Handler,
    should_stop: Callable[[], bool],
    checkpoint_s: float = 0.2,
) -> None:
    """Returns when told to stop. Raises what the handler raises, and OSError where Kafka fails."""

    async def run(folder: str) -> None:
        await _Run(_app(kafka, group, folder), topic, handler).until(should_stop, checkpoint_s)

    with tempfile.TemporaryDirectory() as folder:  # Faust wants one, though it stays empty.
        asyncio.run(run(folder))


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False


class _App(faust.App):
    BootStrategy = _WithoutProducer


class _AsItIs(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


def _app(kafka: Mapping[str, Any], group: str, folder: str) -> faust.App:
    app = _App(
        group,
        datadir=folder,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        stream_wait_empty=False,
        stream_recovery_delay=0,
    )
    transport = Transport(app.conf.broker_consumer, app)
    transport.client_settings = aiokafka_settings(kafka)
    app.transport = transport
    return app


class _Run:
    def __init__(self, app: faust.App, topic: str, handler: Handler) -> None:
        self._app, self._handler = app, handler
        self._expected: dict[int, int] = {}  # the next offset of each partition that has begun
        self._stored: Mapping[int, int] = {}
        self._error: BaseException | None = None
        app.agent(app.topic(topic, schema=_AsItIs(), acks=False), name=topic)(self._agent)
        app.on_partitions_revoked.connect(self._forget)
        self._consumer = cast(Consumer, app.consumer)
        self._consumer.begin = self._begin

    async def until(self, should_stop: Callable[[], bool], checkpoint_s: float) -> None:
        starting = asyncio.ensure_future(self._app.start())
        try:
            while not should_stop():
                await asyncio.sleep(checkpoint_s)
                self._raise_failure(starting.exception() if starting.done() else None)
                await self._checkpoint()
        finally:
            starting.cancel()
            with suppress(Exception):
                await asyncio.wait_for(self._app.stop(), TIMEOUT_S)

    def _raise_failure(self, at_start: BaseException | None) -> None:
        if self._error:
            raise self._error
        if cause := at_start or self._app.crash_reason:
            if "Authoriz" in type(cause).__name__:
                raise Failure(f"Kafka refused access: {cause!r}\nGrant it to the job's user.")
            raise OSError(f"Faust stopped: {cause!r}")

    async def _checkpoint(self) -> None:
        if (offsets := self._handler.checkpoint()) and offsets != self._stored:
            with suppress(KafkaError, TimeoutError):  # The next one makes up for it.
                await asyncio.wait_for(self._consumer.store(offsets), TIMEOUT_S)
                self._stored = offsets

    async def _agent(self, batches: Any) -> None:
        async for batch in batches:
            with self._ending_on_error():
                await self._take(batch)

    async def _take(self, batch: Batch) -> None:
        expected = self._expected.get(batch.partition)
        if expected is None or self._error or batch.reached <= expected:
            return
        if batch.start > expected:  # Faust drops events in a rebalance.
            await self._consumer.move_to({batch.partition: expected})
            return
        records = [record for record in batch.records if record.offset >= expected]
        self._handler.take(batch.partition, records, batch.reached)
        self._expected[batch.partition] = batch.reached

    def _begin(self, partition: int, committed: int | None) -> int:
        with self._ending_on_error():
            self._expected[partition] = self._handler.begin(partition, committed)
        return self._expected.get(partition, 0)

    async def _forget(self, *_: Any, **__: Any) -> None:
        self._expected, self._stored = {}, {}
        self._handler.forget()

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """Faust would restart the agent and go on, without the batch that failed."""
        try:
            yield
        except Exception as error:
            self._error = self._error or error
