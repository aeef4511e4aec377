"""The commands that run the service."""

from typing import Annotated

import typer

from jobs.commands import JobFile, LogFormat, LogOption

app = typer.Typer()

AcceptDataLoss = Annotated[
    bool, typer.Option("--accept-data-loss", help="Go on where Kafka has deleted records that the job needs.")
]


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
    accept_data_loss: AcceptDataLoss = False,
    no_router: Annotated[
        bool, typer.Option("--no-router", help="With route = true: leave routing to `fifojoin route`.")
    ] = False,
    log_format: LogOption = LogFormat.AUTO,
) -> None:
    """Join the two topics into examples, until stopped."""
    from jobs.run.logs import configure_logging
    from jobs.run.service import run_service

    configure_logging(log_format)
    run_service(job, workers, stop_at_end, close_windows, accept_data_loss, router=not no_router)


@app.command()
def route(
    job: JobFile,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For its metrics, in place of the job's.")
    ] = None,
    accept_data_loss: AcceptDataLoss = False,
    log_format: LogOption = LogFormat.AUTO,
) -> None:
    """Only route the actions to the partitions of their requests, until stopped."""
    from jobs.route.service import run_router
    from jobs.run.logs import configure_logging

    configure_logging(log_format)
    run_router(job, listen, accept_data_loss)
