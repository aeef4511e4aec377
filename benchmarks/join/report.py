"""Turns trials into a table and a results file."""

import json
import os
import platform
import statistics
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.join.contestants import PEERS
from benchmarks.join.workload import GIB, MIB

_RESULTS = Path(__file__).parents[1] / "results"
_COLUMNS = {
    "rounds": ("rounds", "d"),
    "records_per_s": ("records/s", ",.0f"),
    "mib_per_s": ("MiB/s", ",.0f"),
    "slowest_mib_per_s": ("slowest", ",.0f"),
    "fastest_mib_per_s": ("fastest", ",.0f"),
    "cpu_s_per_gib": ("CPU s/GiB", ".2f"),
    "broker_cpu_s_per_gib": ("broker s/GiB", ".2f"),
    "peak_rss_mib": ("peak RSS MiB", ",.0f"),
}


def summarize(cell: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Medians of the rounds, but the highest memory. A contestant that failed a round gets no figures."""
    summary = {}
    for name in dict.fromkeys(trial["contestant"] for trial in cell["trials"]):
        trials = [trial for trial in cell["trials"] if trial["contestant"] == name]
        if any("error" in trial for trial in trials):
            continue
        seconds, cpu_s, broker_cpu_s = (
            [t[key] for t in trials] for key in ("seconds", "cpu_s", "broker_cpu_s")
        )
        summary[name] = {
            "rounds": len(trials),
            "records_per_s": cell["records"] / statistics.median(seconds),
            "mib_per_s": cell["bytes"] / MIB / statistics.median(seconds),
            "slowest_mib_per_s": cell["bytes"] / MIB / max(seconds),
            "fastest_mib_per_s": cell["bytes"] / MIB / min(seconds),
            "cpu_s_per_gib": statistics.median(cpu_s) * GIB / cell["bytes"],
            "broker_cpu_s_per_gib": statistics.median(broker_cpu_s) * GIB / cell["bytes"],
            "peak_rss_mib": max(trial["peak_rss_bytes"] for trial in trials) / MIB,
        }
    return summary


def table(title: str, summary: dict[str, dict[str, float]]) -> str:
    rows = [["", *(heading for heading, _ in _COLUMNS.values())]]
    for name, figures in summary.items():
        rows.append([name, *(format(figures[key], style) for key, (_, style) in _COLUMNS.items())])
    return "\n".join(["", title, *_aligned(rows), *_ratios(summary), ""])


def _ratios(summary: dict[str, dict[str, float]]) -> list[str]:
    if "fifojoin" not in summary:
        return []
    ours = summary["fifojoin"]
    peers = [figures for name, figures in summary.items() if name.startswith(PEERS)]
    ratios = []
    if "bare" in summary:
        ratios.append(f"{ours['mib_per_s'] / summary['bare']['mib_per_s']:.0%} of the bare loop")
    if peers:
        speed = ours["mib_per_s"] / max(peer["mib_per_s"] for peer in peers)
        cpu = ours["cpu_s_per_gib"] / min(peer["cpu_s_per_gib"] for peer in peers)
        ratios += [f"{speed:.2f}x the fastest peer", f"{cpu:.0%} of the leanest peer's CPU"]
    return [f"fifojoin: {', '.join(ratios)}"] if ratios else []


def steadiness(run: dict[str, Any]) -> str:
    """Each fifth of the run side by side, so that a drift shows."""
    samples = run["samples"]
    rows = [["until minute", "MiB/s", "most lag", "most RSS MiB", "most descriptors", "most disk MiB"]]
    for fifth in range(5):
        if part := samples[len(samples) * fifth // 5 : len(samples) * (fifth + 1) // 5]:
            most = (
                max(s[key] for s in part) for key in ("lag_records", "rss_mib", "descriptors", "disk_mib")
            )
            figures = (statistics.mean(sample["mib_per_s"] for sample in part), *most)
            rows.append([f"{part[-1]['seconds'] / 60:.1f}", *(f"{figure:,.0f}" for figure in figures)])
    return "\n".join(["", run["title"], *_aligned(rows), _footing(run), ""])


def delays(run: dict[str, Any]) -> str:
    figures = ", ".join(f"{name} {value:,.0f} ms" for name, value in run["delay_ms"].items())
    return "\n".join(
        ["", run["title"], f"From action to example: {figures or 'none came in time'}", _footing(run)]
    )


def _footing(run: dict[str, Any]) -> str:
    return f"{run['written']:,} examples checked. The load fell behind by {run['load_lag_ms']:,} ms at most."


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    ]


def results_path(mode: str) -> Path:
    _RESULTS.mkdir(exist_ok=True)
    return _RESULTS / f"{mode}-{time.strftime('%Y%m%d-%H%M%S')}.json"


def save(path: Path, results: dict[str, Any]) -> None:
    machine = {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / GIB),
    }
    path.write_text(json.dumps({"version": 1, "machine": machine, **results}, indent=1) + "\n")
