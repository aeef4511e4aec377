"""The job file that fifojoin is given. It sets nothing that bears on speed."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.join.records import Records
from benchmarks.join.workload import Job

Tables = dict[str, Mapping[str, Any]]


def input_tables(
    broker: str, features_topic: str, actions_topic: str, format: str, records: Records
) -> Tables:
    features = {"topic": features_topic, "format": format}
    actions = {"topic": actions_topic, "format": "json", "type": "event"}
    tables: Tables = {"kafka": {"bootstrap.servers": broker}, "features": features, "actions": actions}
    if format == "json":
        tables["features.fields"] = records.types
    if records.item_types:
        features |= {"items": "items", "item_key": "id"}
        actions |= {"item": "item"}
        tables["features.item_fields"] = records.item_types
    return tables


def join_table(job: Job, window_ms: int, early_ms: int, grace_ms: int) -> Mapping[str, Any]:
    sampling = {"negative_rate": job.negative_rate} if job.emit == "on_close" else {}
    durations = {"window": f"{window_ms}ms", "early": f"{early_ms}ms", "grace": f"{grace_ms}ms"}
    return {"emit": job.emit, **durations, **sampling}


def run_command(folder: Path, name: str, tables: Tables, workers: int, changes: Tables) -> list[str]:
    """Writes the job file into `folder`, and returns the command that runs it."""
    tables = {
        "labels.click": {"on": "click"},
        "store": {"path": "state"},
        "output": {"path": "out"},
        "metrics": {"listen": "127.0.0.1:0"},
        **tables,
    }
    tables |= {table: {**tables.get(table, {}), **entries} for table, entries in changes.items()}
    lines = [f"name = {json.dumps(name)}"]
    for table, entries in tables.items():
        lines += ["", f"[{table}]", *(f"{json.dumps(k)} = {json.dumps(v)}" for k, v in entries.items())]
    path = folder / "job.toml"
    path.write_text("\n".join(lines) + "\n")
    return [str(Path(sys.executable).with_name("fifojoin")), "run", str(path), "--workers", str(workers)]
