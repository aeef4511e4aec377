"""`fifojoin rejects`."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from jobs.evidence.budget import Budget
from jobs.evidence.commits import Entries, count_rejects, explained, is_backfill, open_job
from jobs.evidence.outcomes import Reject, read_rejects
from jobs.evidence.published import open_published
from jobs.evidence.times import read_when
from jobs.sampling.wording import counted, display, plain
from pipeline.follow.output import output_name
from pipeline.job import Job

_SECONDS = 10
_MOST_CAUSES = 1000
_SHOWN_CAUSES = 20
_PAYLOAD_CHARACTERS = 200
# Errors quote a record's values in single quotes, and the job's names in double ones.
_PARTICULARS = re.compile(r"""("[^"]*")|'[^']*'|\d[\d,.]*""")
_ADVICE = {
    "invalid": "Mend the logger, the job file, its schema or its hook.",
    "too_large": "Make the records or the examples smaller, or raise the output topic's max.message.bytes.",
    "late": "Find what holds these records up, or raise `grace` under [join].",
    "no_features": "Check that the features are logged, with the same key and partitioner.",
}


class Wanted(NamedTuple):
    reason: str | None
    text: str | None
    since: str | None

    def has(self, reject: Reject) -> bool:
        parts = (reject.error, str(reject.source), reject.payload or "")
        return self.reason in (None, reject.reason) and (
            not self.text or any(self.text in part for part in parts)
        )


@dataclass
class _Cause:
    title: str
    error: str
    reason: str
    count: int = 0
    samples: list[str] = field(default_factory=list)


def run_rejects(path: Path, wanted: Wanted, show: int, read_all: bool, as_json: bool) -> None:
    from_ms = read_when("--since", wanted.since) if wanted.since else 0
    with explained():
        job, entries = open_job(path)
        with (
            closing(open_published(job, entries)) as published,
            closing(published.rejects(None, from_ms)) as lines,
        ):
            if as_json:
                sys.stdout.buffer.writelines(
                    line.rstrip(b"\n") + b"\n" for reject, line in read_rejects(lines) if wanted.has(reject)
                )
                sys.stdout.buffer.flush()
                return
            budget = Budget(inf if read_all else _SECONDS)
            causes = _group(job, _within(lines, budget), wanted, show)
    display(*_render(job, entries, causes, budget.is_spent), wrap=False)


def _within(lines: Iterable[bytes], budget: Budget) -> Iterator[Reject]:
    for reject, line in read_rejects(lines):
        if not budget.spend(len(line)):
            return
        yield reject


def _group(job: Job, rejects: Iterable[Reject], wanted: Wanted, show: int) -> list[_Cause]:
    causes: dict[tuple[str, str], _Cause] = {}
    for reject in filter(wanted.has, rejects):
        title = f"{reject.side(job) or 'records'}, {reject.reason}"
        name, error = (title, _PARTICULARS.sub(r"\1", reject.error)), reject.error
        if name not in causes and len(causes) >= _MOST_CAUSES:
            name, error = (title, ""), "other errors"
        cause = causes.get(name) or causes.setdefault(name, _Cause(title, error, reject.reason))
        cause.count += 1
        if len(cause.samples) < show:
            encoding = f" ({reject.payload_encoding})" if reject.payload_encoding else ""
            payload = "no payload" if reject.payload is None else plain(reject.payload, _PAYLOAD_CHARACTERS)
            cause.samples.append(f"{plain(str(reject.source))}{encoding}: {payload}")
    return sorted(causes.values(), key=lambda cause: -cause.count)


def _render(job: Job, entries: Entries, causes: list[_Cause], is_cut: bool) -> Iterator[RenderableType]:
    ever = count_rejects(entries.values())
    listed = sum(cause.count for cause in causes)
    of_all = f", of {ever:,} that the job has ever written" if listed < ever else ""
    yield Text(f"{counted(listed, 'reject')} in {plain(output_name(job))}{of_all}.", "bold")
    if is_cut:
        yield Text(f"Stopped after {_SECONDS} s. Give --since or --all.", "yellow")
    for cause in causes[:_SHOWN_CAUSES]:
        yield Text.assemble((f"\n{cause.count:,} {cause.title}: ", "bold"), plain(cause.error, 400))
        yield from (Text(f"  {sample}", "dim") for sample in cause.samples)
        yield f"  {_ADVICE[cause.reason]}"
    if len(causes) > _SHOWN_CAUSES:
        yield f"\nThere are {len(causes) - _SHOWN_CAUSES:,} rarer causes. Narrow it with --reason or --match."
    if causes and not is_backfill(entries):
        yield "\n`fifojoin replay JOB --dry-run` says which of them can be mended."
