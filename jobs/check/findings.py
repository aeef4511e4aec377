"""What a check has found, and how it is shown."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rich.table import Table
from rich.text import Text

from jobs.sampling.wording import counted, display, plain

Level = Literal["ok", "warn", "FAIL"]
_STYLES: dict[Level, str] = {"ok": "green", "warn": "yellow", "FAIL": "bold red"}


class Finding(NamedTuple):
    level: Level
    title: str
    text: str


def show(findings: Iterable[Finding]) -> bool:
    """Whether the job has passed."""
    table, levels = Table.grid(padding=(0, 2)), []
    table.add_column(no_wrap=True)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for level, title, text in findings:
        levels.append(level)
        table.add_row(Text(level, _STYLES[level]), title, "\n".join(map(plain, text.split("\n"))))
    failures, warnings = levels.count("FAIL"), levels.count("warn")
    display(table)
    if failures:
        display(f"\nThe job would fail, or write wrong labels: {counted(failures, 'problem')} to mend.")
    else:
        display(f"\nThe job can run{', with ' + counted(warnings, 'warning') if warnings else ''}.")
    return not failures
