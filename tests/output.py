"""Writes a job file, and reads the job's output folder quickly, without TensorFlow."""

import gzip
import json

from pipeline.records.messages import SequenceExample
from pipeline.records.tfrecord import read_records


def parse_example(payload):
    """Each feature as its one value, or as a tuple where it has another number of them."""
    example = {}
    for name, feature in SequenceExample.FromString(payload).context.feature.items():
        values = tuple(getattr(feature, feature.WhichOneof("kind")).value)
        example[name] = values[0] if len(values) == 1 else values
    return example


def read_examples(out):
    examples = []
    for path in sorted(out.glob("examples/**/*.tfrecord*")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            examples += map(parse_example, read_records(file))
    return examples


def read_rejects(out):
    return [
        json.loads(line)
        for path in out.glob("rejected/**/*.jsonl")
        for line in path.read_bytes().splitlines()
    ]


def toml(settings):
    def value(it):
        if isinstance(it, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(item)}" for key, item in it.items()) + "}"
        return json.dumps(it)

    return "".join(f"{key} = {value(item)}\n" for key, item in settings.items())
