"""The commands that keep and show the quality history."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jobs.commands import JobFile, LogFormat, LogOption
from pipeline.errors import UsageError

if TYPE_CHECKING:
    from pipeline.job import Job, Monitor

app = typer.Typer()


@app.command()
def monitor(
    job: JobFile,
    stop_at_end: Annotated[
        bool, typer.Option("--stop-at-end", help="Exit once the summaries present at the start are added.")
    ] = False,
    log_format: LogOption = LogFormat.AUTO,
) -> None:
    """Add the workers' summaries to the job's quality history, until stopped."""
    from jobs.faust_app import require_faust
    from jobs.run.logs import configure_logging
    from pipeline.extras import needs_extra

    loaded, settings = _monitored(job, kafka=True)
    with needs_extra("monitor", "fifojoin monitor"):
        from jobs.monitor.command import run_monitor
    require_faust("fifojoin monitor")
    configure_logging(log_format)
    run_monitor(loaded, settings, stop_at_end)


@app.command()
def report(
    job: JobFile,
    output: Annotated[Path, typer.Option("--output", "-o", dir_okay=False, help="The page to write.")] = Path(
        "report.html"
    ),
    last: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How much of the history to show, up to its newest minute."),
    ] = "24h",
) -> None:
    """Write one HTML page of the quality history, with the slices that changed most on top."""
    from pipeline.extras import needs_extra
    from pipeline.job.units import duration_ms

    try:
        last_ms = duration_ms(last)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--last") from None
    loaded, settings = _monitored(job, kafka=False)
    with needs_extra("monitor", "fifojoin report"):
        from jobs.report.command import write_report
    write_report(loaded, settings, output, last_ms)


def _monitored(path: Path, kafka: bool) -> tuple[Job, Monitor]:
    from pipeline.job import load_job

    job = load_job(path, kafka=kafka)
    if job.monitor is None:
        raise UsageError(
            f"{path}: this job keeps no quality history.\n"
            'Add a table [monitor], with a line such as tags = ["country"], and restart its workers.'
        )
    return job, job.monitor
