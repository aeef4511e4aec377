"""`fifojoin status`."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live

from jobs.evidence.commits import explained
from jobs.evidence.tables import print_json
from jobs.evidence.times import now_ms
from jobs.sampling.wording import display
from jobs.status.report import Problem, Report
from jobs.status.survey import Survey
from jobs.status.view import render
from pipeline.follow.output import load_for_reading


def run_status(path: Path, as_json: bool, every_s: float | None) -> None:
    with explained(), closing(Survey(load_for_reading(path))) as survey:
        first = survey.take()
        if every_s is not None:
            with suppress(KeyboardInterrupt):
                _watch(reports_of(survey, first, every_s), as_json)
        elif as_json:
            print_json(first)
        else:
            display(*render(first), wrap=False)


def reports_of(survey: Survey, report: Report, every_s: float) -> Iterator[Report]:
    """Outlasts an outage of the output, with the last figures that it had."""
    while True:
        yield report
        time.sleep(every_s)
        try:
            report = survey.take()
        except OSError as error:
            fix = "The figures below are the last that could be read. Workers wait for the output."
            report.time_ms = now_ms()
            report.problems = [Problem("error", "output", f"Cannot read the commit log: {error}", fix)]


def _watch(reports: Iterator[Report], as_json: bool) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if console.is_terminal and not as_json:
        with Live(console=console, auto_refresh=False) as live:
            for report in reports:
                live.update(Group(*render(report)), refresh=True)
    for report in reports:
        if as_json:
            print_json(report, indent=-1)
        else:
            display(*render(report), "", wrap=False)
