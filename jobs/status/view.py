"""A job's status, for a terminal."""

from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from jobs.evidence.outcomes import REASONS
from jobs.evidence.tables import table
from jobs.sampling.wording import counted, duration, moment, plain, share
from jobs.status.report import Partition, Report
from pipeline.model import SIDES

_MOST_PARTITIONS = 16
_KINDS = ("positive", "negative", "correction")
_STYLES = {"error": "bold red", "warning": "yellow"}


def render(report: Report) -> Iterator[RenderableType]:
    head = f"{report.job}: {'backfill, ' * report.is_backfill}{report.state}"
    if report.state == "running" and report.workers is not None:
        head += f" on {counted(report.workers, 'worker')}"
    if report.partitions:
        head += f", last commit {_ago(report, max(p.commit_ms for p in report.partitions))} ago"
    yield Text(head, "bold")
    for problem in report.problems:
        yield Text.assemble((f"{problem.level:9}", _STYLES[problem.level]), plain(problem.text))
        yield " " * 9 + plain(problem.fix)
    if not report.problems:
        yield Text("No problems found.", "green")
    if report.partitions:
        yield from ["", _counts(report), "", *map(plain, _lines(report))]
    if report.partitions and not report.is_backfill:
        yield from ["", *_partitions(report)]


def _ago(report: Report, time_ms: int) -> str:
    return duration(max(0, report.time_ms - time_ms) // 1000 * 1000)


def _counts(report: Report) -> RenderableType:
    counts, recent = Counter(report.counts), report.recent if report.state == "running" else None

    def row(title: str, totalled: list[str], details: tuple[str, ...], *more: tuple[int, str]) -> list[str]:
        parts = [*((counts[f"{title}.{name}"], name) for name in details), *more]
        names = [f"{title}.{name}" for name in totalled]
        rate = f"{sum(recent.counts.get(name, 0) for name in names) / recent.seconds:,.1f}" if recent else ""
        total = sum(counts[name] for name in names)
        return [title, f"{total:,}", rate, ", ".join(f"{count:,} {name}" for count, name in parts if count)]

    left_out = [
        (counts["subjects.sampled_out"], "sampled out"),
        (counts["subjects.dropped"], "dropped by the hook"),
    ]
    rows = [
        row(
            "features", ["read"], ("duplicate", "skipped", *REASONS), (report.open_windows, "in open windows")
        ),
        row(
            "actions",
            ["read"],
            ("joined", "outside", "repeat", "ignored", *REASONS),
            (report.waiting_actions, "waiting"),
        ),
        row("examples", list(_KINDS), _KINDS, *left_out),
    ]
    return table(["", "committed", "a second", " "], rows, right=("committed", "a second"))


def _lines(report: Report) -> Iterator[str]:
    counts = Counter(report.counts)
    examples = counts["examples.positive"] + counts["examples.negative"]
    labels = {name.partition(".")[2]: count for name, count in counts.items() if name.startswith("labels.")}
    if labels:
        yield "labels    " + ", ".join(
            f"{name} in {share(count, examples)}" for name, count in labels.items()
        )
    if report.lag:
        behind = {
            name: f" ({duration(lag.behind_ms)})" if lag.behind_ms else "" for name, lag in report.lag.items()
        }
        yield "lag       " + ", ".join(
            f"{name} {lag.records:,}{behind[name]}" for name, lag in report.lag.items()
        )
    clocks_ms = {side: [ms for p in report.partitions if (ms := p.of(side).clock_ms)] for side in SIDES}
    if not report.is_backfill and any(clocks_ms.values()):
        yield (
            "clocks    "
            + ", ".join(f"{side} {moment(min(ms))}" for side, ms in clocks_ms.items() if ms)
            + " UTC"
        )
    yield f"output    {report.output}"
    if report.final_before_ms:
        yield f"final     before {moment(report.final_before_ms)} UTC"


def _partitions(report: Report) -> Iterator[RenderableType]:
    def urgency(partition: Partition) -> tuple[bool, int]:
        return partition.state == "running", -sum(partition.of(side).lag or 0 for side in SIDES)

    rows = [
        [
            str(partition.partition),
            partition.state,
            _ago(report, partition.commit_ms),
            *("" if (lag := partition.of(side).lag) is None else f"{lag:,}" for side in SIDES),
            partition.owner,
        ]
        for partition in sorted(
            sorted(report.partitions, key=urgency)[:_MOST_PARTITIONS], key=lambda p: p.partition
        )
    ]
    headers = ["partition", "state", "commit age", "features lag", "actions lag", "worker"]
    yield table(headers, rows, right=headers[2:5])
    if (rest := len(report.partitions) - len(rows)) > 0:
        yield Text(f"and {rest:,} more with less lag, which --json lists")
