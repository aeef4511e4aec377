"""Small jobs, joined by the real backfill."""

import json

from jobs.backfill.program import run_backfill
from pipeline.job import load_job
from pipeline.records.tfrecord import frame
from tests.output import toml

START_MS = 1_780_000_000_000


def backfilled(folder, features, actions, /, **tables):
    """Records are dicts, or serialized examples."""
    settings = {
        "name": "test",
        "features": {"key": "key", "time": "ts"},
        "actions": {"key": "key", "time": "ts", "type": "event"},
        "join": {"window": "1m"},
        "labels": {"click": {"on": "click"}},
    }
    for name, table in tables.items():
        settings[name] = settings.get(name, {}) | table
    (folder / "job.toml").write_text(toml(settings))
    run_backfill(
        folder / "job.toml", [_write(folder / "features", features)], [_write(folder / "actions", actions)]
    )
    return load_job(folder / "job.toml", kafka=False)


def request(index, **fields):
    return {"key": str(index), "ts": START_MS + 1000 * index, **fields}


def action(index, event="click", after_s=1, **fields):
    return {"key": str(index), "ts": START_MS + 1000 * (index + after_s), "event": event, **fields}


def _write(stem, records):
    if records and isinstance(records[0], bytes):
        path = stem.with_suffix(".tfrecord")
        path.write_bytes(b"".join(piece for record in records for piece in frame([record])))
    else:
        path = stem.with_suffix(".jsonl")
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)
