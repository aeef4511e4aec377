"""Delivers simulated traffic: to two files, or to two topics.

python -m jobs.demo.logs --folder logs
python -m jobs.demo.logs --kafka localhost:9092
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from confluent_kafka import KafkaError, Message, Producer

from jobs.demo.traffic import Event, Scenario, Traffic
from pipeline.errors import Failure
from pipeline.kafka.cluster import Cluster, client_settings
from pipeline.model import SIDES, Side

PARTITIONS = 4
MARK = ("fifojoin-simulated", b"1")  # a header of every message
_TOPICS: Mapping[Side, str] = {side: side for side in SIDES}


def write_files(traffic: Traffic, folder: Path) -> dict[Side, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {side: folder / f"{side}.jsonl" for side in SIDES}
    for side, path in paths.items():
        with path.open("wb") as file:
            file.writelines(traffic.value(event) + b"\n" for event in traffic.events if event.side == side)
    return paths


def create_topics(cluster: Cluster, topics: Mapping[Side, str] = _TOPICS) -> dict[Side, int]:
    """Creates those that are missing. Returns each one's number of partitions."""
    features = cluster.ensure_topic(topics["features"], PARTITIONS, {})
    return {"features": features, "actions": cluster.ensure_topic(topics["actions"], features, {})}


class Sender:
    def __init__(
        self, traffic: Traffic, settings: Mapping[str, Any], topics: Mapping[Side, str] = _TOPICS
    ) -> None:
        defaults = {"message.timeout.ms": 30_000, "max.in.flight": 1}
        self._traffic, self._topics = traffic, topics
        self._producer = Producer(client_settings(settings, defaults, {"on_delivery": self._note}))
        self._error: KafkaError | None = None

    def send(self, events: Iterable[Event]) -> None:
        """Returns once the broker has them all."""
        for count, event in enumerate(events, 1):
            self._producer.produce(
                self._topics[event.side],
                self._traffic.value(event),
                event.visit.key,
                timestamp=event.time_ms,
                headers=[MARK],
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
            settings = {"bootstrap.servers": kafka}
            create_topics(Cluster(settings))
            Sender(traffic, settings).send(traffic.events)
    except (Failure, OSError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    typer.run(main)
