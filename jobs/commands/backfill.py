"""The command that joins files."""

import signal
import sys
from typing import Annotated, Literal

import typer

from jobs.commands import JobFile

app = typer.Typer()

_PATHS = "a file, a folder or a glob. May repeat."


@app.command()
def backfill(
    job: JobFile,
    features: Annotated[list[str], typer.Option(metavar="PATH", help=f"The feature log: {_PATHS}")],
    actions: Annotated[list[str], typer.Option(metavar="PATH", help=f"The action log: {_PATHS}")],
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that share the keys.")] = 1,
    decimal_mark: Annotated[
        Literal[".", ","] | None, typer.Option(help="For CSV and TSV files whose numbers do not show it.")
    ] = None,
) -> None:
    """Join files of features and actions into examples.

    Reads .jsonl, .json, .csv, .tsv, .parquet and .tfrecord, with or without .gz, in any order of time.
    """
    from jobs.backfill.program import run_backfill
    from jobs.run.logs import configure_logging
    from pipeline.worker.tuning import tune_process

    configure_logging()
    tune_process()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped. Run it again: no example will be doubled."))
    run_backfill(job, features, actions, decimal_mark, workers)
