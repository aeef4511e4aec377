"""What a running job shows on a terminal: its counts as they change."""

import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pipeline.job import Job
from pipeline.metrics.status import Status
from pipeline.model import SIDES

_REASONS = ("invalid", "too_large", "late", "no_features")
_KINDS = ("positive", "negative", "correction")


def summary(status: Status) -> str:
    counts = status.counts
    examples = sum(counts[f"examples.{kind}"] for kind in _KINDS)
    rejects = sum(counts[f"{side}.{reason}"] for side in SIDES for reason in _REASONS)
    skipped = f" ({counts['features.skipped']:,} skipped)" if counts["features.skipped"] else ""
    return (
        f"Read {counts['features.read']:,} feature records{skipped} and {counts['actions.read']:,} actions. "
        f"Wrote {examples:,} examples ({counts['examples.positive']:,} positive) and {rejects:,} rejects."
    )


class Display:
    def __init__(self, job: Job, status: Callable[[], Status]) -> None:
        self._job, self._status = job, status
        self._recent: deque[tuple[float, Status]] = deque(maxlen=8)
        self._live = Live(
            console=Console(stderr=True), get_renderable=self._render, refresh_per_second=4, transient=True
        )

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def _render(self) -> RenderableType:
        status = self._status()
        self._recent.append((time.monotonic(), status))
        counts, gauges = status.counts, status.gauges

        def parts(prefix: str, *names: str) -> list[str]:
            return [
                f"{counts[f'{prefix}.{n}']:,} {n.replace('_', ' ')}" for n in names if counts[f"{prefix}.{n}"]
            ]

        def gauge(name: str, what: str) -> list[str]:
            return [f"{gauges[name]:,} {what}"] if gauges[name] else []

        features = parts("features", "duplicate", "skipped", *_REASONS) + gauge(
            "windows.open", "open windows"
        )
        actions = parts("actions", "joined", "outside", "repeat", "ignored", *_REASONS)
        table = Table("", "total", "a second", "", box=None, header_style="dim")
        table.columns[1].justify = table.columns[2].justify = "right"
        for title, names, details in (
            ("features", ["features.read"], features + gauge("lag.features", "to read")),
            (
                "actions",
                ["actions.read"],
                actions + gauge("actions.waiting", "waiting") + gauge("lag.actions", "to read"),
            ),
            ("examples", [f"examples.{kind}" for kind in _KINDS], parts("examples", *_KINDS)),
        ):
            total = sum(counts[name] for name in names)
            table.add_row(title, f"{total:,}", f"{self._rate(names):,.0f}", ", ".join(details))
        held = [
            text for role in ("live", "restoring", "standby") for text in gauge(f"partitions.{role}", role)
        ]
        held += [f"{counts['routed']:,} actions routed"] if counts["routed"] else []
        held += gauge("restore.records", "records to restore")
        size = decimal(gauges["store.bytes"])
        head = f"{self._job.name}   partitions: {', '.join(held) or 'none yet'}   store: {size}"
        return Group(
            Text(head, "bold"), table, *(Text(problem, "yellow") for problem in sorted(status.problems))
        )

    def _rate(self, names: list[str]) -> float:
        (then_s, then), (now_s, now) = self._recent[0], self._recent[-1]
        return sum(now.counts[name] - then.counts[name] for name in names) / max(now_s - then_s, 0.1)
