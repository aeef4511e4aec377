"""Made-up logs, and the setup commands as a user calls them."""

import contextlib
import csv
import io
import json
import random
import sys
from typing import NamedTuple
from unittest.mock import patch

from confluent_kafka import Producer

from jobs.cli import main

START_MS = 1_767_225_600_000


class Run(NamedTuple):
    status: int
    raw: str

    @property
    def text(self):
        """With no regard to where lines were wrapped."""
        return " ".join(self.raw.split())


def fifojoin(*arguments):
    output = io.StringIO()
    with (
        patch.object(sys, "argv", ["fifojoin", *map(str, arguments)]),
        patch.dict("os.environ", COLUMNS="80"),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        try:
            main()
        except SystemExit as stop:
            return Run(stop.code, output.getvalue())
    raise AssertionError("the command did not exit")


def clicks(count=400, gap_ms=1000, delay_ms=20_000):
    """Every fourth request is clicked, up to `delay_ms` later."""
    rng = random.Random(0)
    features = [
        {
            "request_id": f"r{n}",
            "ts": START_MS + n * gap_ms,
            "user_id": rng.randrange(50),
            "score": rng.random(),
        }
        for n in range(count)
    ]
    actions = [
        {"request_id": row["request_id"], "ts": row["ts"] + rng.randrange(1, delay_ms), "event": "click"}
        for row in features[::4]
    ]
    return features, in_order(actions)


def in_order(rows):
    return sorted(rows, key=lambda row: row["ts"])


def save(path, rows, separator=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        if path.suffix == ".csv":
            names = list(dict.fromkeys(name for row in rows for name in row))
            writer = csv.DictWriter(file, names, delimiter=separator)
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def files(folder, features, actions, suffix=".jsonl", separator=","):
    """Saves both logs, and returns the flags that name them."""
    return [
        *("--features", save(folder / f"features{suffix}", features, separator)),
        *("--actions", save(folder / f"actions{suffix}", actions, separator)),
    ]


def publish(broker, topic, rows, key="request_id", partitions=2, encode=json.dumps, **settings):
    """Moves the key and the time into the message where `key` is given as "-NAME"."""
    broker.create_topic(topic, partitions)
    producer = Producer({"bootstrap.servers": broker.address, **settings})
    for row in map(dict, rows):
        own_key, stamp = (row.pop(key[1:]), row.pop("ts")) if key[0] == "-" else (row[key], row["ts"])
        producer.produce(topic, encode(row), own_key, timestamp=stamp)
    assert producer.flush(30) == 0


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
