"""A backfill's progress bars, shown only on a terminal."""

import sys
from typing import Self


class Bars:
    """One bar for each step, as it begins."""

    def __init__(self, shown: bool = True) -> None:
        self._progress = None
        if shown and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress, TextColumn

            columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", style="dim"))
            self._progress = Progress(*columns, console=Console(stderr=True), transient=True)

    def __enter__(self) -> Self:
        if self._progress:
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress:
            self._progress.stop()

    def begin(self, step: str, total: int | None) -> None:
        if self._progress:
            self._progress.add_task(step, total=total, note="")

    def show(self, done: int, note: str = "") -> None:
        if self._progress:
            self._progress.update(self._progress.task_ids[-1], completed=done, note=note)
