"""The command that runs the service."""

from typing import Annotated

import typer

from jobs.commands import JobFile

app = typer.Typer()


@app.command()
def run(
    job: JobFile,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes on this machine.")] = 1,
    stop_at_end: Annotated[
        bool, typer.Option("--stop-at-end", help="Exit once the records present at the start are committed.")
    ] = False,
    close_windows: Annotated[
        bool,
        typer.Option(
            "--close-windows", help="With --stop-at-end: the input is complete, so close all windows."
        ),
    ] = False,
    accept_data_loss: Annotated[
        bool,
        typer.Option("--accept-data-loss", help="Go on where Kafka has deleted records that the job needs."),
    ] = False,
) -> None:
    """Join the two topics into examples, until stopped."""
    from jobs.run.service import run_service

    run_service(job, workers, stop_at_end, close_windows, accept_data_loss)
