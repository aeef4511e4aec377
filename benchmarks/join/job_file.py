"""The job file that fifojoin is given. It sets nothing that bears on speed."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.join.workload import EARLY_MS, GRACE_MS, Job, Workload, new_name

Tables = Mapping[str, Mapping[str, Any]]


def _tables(broker: str, workload: Workload, job: Job) -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = {
        "kafka": {"bootstrap.servers": broker},
        "features": {"topic": workload.features_topic, "format": workload.shape.format},
        "actions": {"topic": workload.actions_topic, "format": "json", "type": "event"},
        "join": {
            "emit": job.emit,
            "window": f"{workload.window_ms}ms",
            "early": f"{EARLY_MS}ms",
            "grace": f"{GRACE_MS}ms",
        },
        "labels.click": {"on": "click"},
        "store": {"path": "state"},
        "output": {"path": "out"},
        "metrics": {"listen": "127.0.0.1:0"},
    }
    if job.emit == "on_close":
        tables["join"]["negative_rate"] = job.negative_rate
    if workload.shape.format == "json":
        tables["features.fields"] = workload.records.types
    if workload.records.item_types:
        tables["features"] |= {"items": "items", "item_key": "id"}
        tables["features.item_fields"] = workload.records.item_types
        tables["actions"]["item"] = "item"
    return tables


def write(folder: Path, broker: str, workload: Workload, job: Job, changes: Tables) -> Path:
    """A change to None leaves that key out."""
    tables = _tables(broker, workload, job)
    lines = [f"name = {json.dumps(new_name())}"]
    for table in {**tables, **changes}:
        entries = {**tables.get(table, {}), **changes.get(table, {})}
        lines += ["", f"[{table}]"]
        lines += [f"{json.dumps(k)} = {json.dumps(v)}" for k, v in entries.items() if v is not None]
    path = folder / "job.toml"
    path.write_text("\n".join(lines) + "\n")
    return path


def run_command(path: Path, workers: int, *, to_the_end: bool) -> list[str]:
    ending = ["--stop-at-end", "--close-windows"] if to_the_end else []
    return [
        str(Path(sys.executable).with_name("fifojoin")),
        "run",
        str(path),
        f"--workers={workers}",
        *ending,
    ]
