"""Reads the history and writes the page."""

from importlib.resources import files
from pathlib import Path

import jinja2

import fifokv
from fifokv.series import SeriesTable, open_table
from jobs.report import charts, contents
from jobs.report.contents import Contents, duration, gather, movement, slice_name, title
from jobs.report.grid import Period
from pipeline.errors import Failure
from pipeline.job import Job, Monitor
from pipeline.quality.history import TABLE
from pipeline.quality.summary import MINUTE_MS

_PRINTED_CHANGES = 3


def write_report(job: Job, monitor: Monitor, output: Path, last_ms: int) -> None:
    found = _read(job, monitor, last_ms)
    try:
        output.write_text(_render(job, found), encoding="utf-8")
    except OSError as error:
        raise Failure(f"Cannot write {output}: {error.strerror}. Name another with --output.") from None
    for change in found.changes[:_PRINTED_CHANGES]:
        line = f"{slice_name(change.tags)}: {title(change.measure)} {movement(change)}, {duration(change)}."
        print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line))  # Tags are the users' text.
    print(f"Wrote {output}")


def _read(job: Job, monitor: Monitor, last_ms: int) -> Contents:
    try:
        if monitor.path.exists():
            with fifokv.open(monitor.path, read_only=True) as store:
                if period := _period(table := open_table(store, TABLE), last_ms):
                    return gather(job, table, period)
    except fifokv.Error as error:
        raise Failure(f"Cannot read the history: {error}") from None
    raise Failure(
        f"{monitor.path} has no history yet.\n"
        "Run `fifojoin monitor` on this machine once the job has written examples within the history's TTL."
    )


def _period(table: SeriesTable, last_ms: int) -> Period | None:
    if (newest_ms := table.newest_ms()) is None:
        return None
    start_ms = newest_ms - max(last_ms // MINUTE_MS - 1, 0) * MINUTE_MS
    parts = table.read(table.index.select({}), (), start_ms)
    return Period.of(
        min((int(part.times_ms.min()) for part in parts), default=newest_ms), newest_ms + MINUTE_MS
    )


def _render(job: Job, found: Contents) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(files("jobs.report").joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(job=job.name, found=found, words=contents, number=charts.number, when=charts.when)
