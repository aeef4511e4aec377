"""Delivers simulated traffic: to two files, or to two topics.

python -m jobs.demo.logs --folder logs
python -m jobs.demo.logs --kafka localhost:9092
"""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from confluent_kafka import KafkaError, Message, Producer

from jobs.demo.traffic import Event, Scenario, Traffic
from pipeline.errors import Failure
from pipeline.kafka.cluster import Cluster, client_settings
from pipeline.model import SIDES, Side

PARTITIONS = 4


def write_files(traffic: Traffic, folder: Path) -> dict[Side, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {side: folder / f"{side}.jsonl" for side in SIDES}
    for side, path in paths.items():
        with path.open("wb") as file:
            file.writelines(traffic.value(event) + b"\n" for event in traffic.events if event.side == side)
    return paths


def partition_of(event: Event, partitions: int) -> int:
    return zlib.crc32(event.visit.key.encode()) % partitions


class Sender:
    """To the topics `features` and `actions`."""

    def __init__(self, traffic: Traffic, servers: str, partitions: int) -> None:
        settings = {"bootstrap.servers": servers, "message.timeout.ms": 30_000, "max.in.flight": 1}
        self._traffic, self._partitions = traffic, partitions
        self._producer = Producer(client_settings(settings, fixed={"on_delivery": self._note}))
        self._error: KafkaError | None = None

    def send(self, events: Iterable[Event]) -> None:
        """Returns once the broker has them all."""
        for count, event in enumerate(events, 1):
            self._producer.produce(
                event.side,
                self._traffic.value(event),
                event.visit.key,
                partition_of(event, self._partitions),
                timestamp=event.time_ms,
            )
            if count % 4096 == 0:
                self._flush()
        self._flush()

    def _flush(self) -> None:
        self._producer.flush()
        if self._error:
            raise Failure(f"The broker did not take the simulated traffic: {self._error.str()}")

    def _note(self, error: KafkaError | None, _: Message) -> None:
        self._error = self._error or error


def main(
    folder: Annotated[Path | None, typer.Option(help="Write features.jsonl and actions.jsonl here.")] = None,
    kafka: Annotated[
        str | None, typer.Option(help="Send to the topics features and actions of this broker.")
    ] = None,
    requests: Annotated[int, typer.Option(min=1)] = 40_000,
    seed: int = 1,
) -> None:
    """Write the logs of the demo's simulated users."""
    if not (folder or kafka):
        raise typer.BadParameter("Give --folder or --kafka.")
    traffic = Traffic(Scenario(requests, seed=seed))
    try:
        if folder:
            write_files(traffic, folder)
        if kafka:
            cluster = Cluster({"bootstrap.servers": kafka})
            partitions = cluster.ensure_topic("features", PARTITIONS, {})
            cluster.ensure_topic("actions", partitions, {})
            Sender(traffic, kafka, partitions).send(traffic.events)
    except (Failure, OSError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    typer.run(main)
