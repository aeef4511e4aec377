"""The commands that simulate traffic and train on the output."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jobs.commands import JobFile
from jobs.train.settings import Settings

app = typer.Typer()
_USUAL = Settings()


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(help="Where to leave the job file and the output.")] = Path(
        "fifojoin-demo"
    ),
    requests: Annotated[int, typer.Option(min=1000, max=1_000_000, help="How many to simulate.")] = 40_000,
) -> None:
    """Join simulated traffic on an embedded broker, and train a model on the result."""
    from jobs.demo.program import run_demo

    run_demo(folder, requests)


@app.command()
def simulate(
    job: JobFile,
    rate: Annotated[int, typer.Option(min=1, max=5000, help="Requests a second.")] = 50,
    only: Annotated[
        Literal["features", "actions"] | None,
        typer.Option(help="Be one of the two loggers. Give both the same --rate."),
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option(
            "--duration", metavar="DURATION", help="Exit after this long. 0s only creates the topics."
        ),
    ] = None,
) -> None:
    """Send simulated traffic to a job's topics, until stopped.

    Creates the topics, and refuses any that holds real records.
    """
    from jobs.demo.live import run_simulation

    run_simulation(job, rate, only, None if duration is None else _duration_ms(duration, "--duration"))


@app.command()
def train(
    job: JobFile,
    model: Annotated[
        Path | None,
        typer.Option(
            help="The folder for the checkpoint and exports.  [default: model, beside the job file]"
        ),
    ] = None,
    stop_at_end: Annotated[
        bool, typer.Option("--stop-at-end", help="Exit once the examples present at the start are learned.")
    ] = False,
    batch_size: Annotated[int, typer.Option(min=1, help="Examples a step.")] = _USUAL.batch_size,
    learning_rate: Annotated[
        float, typer.Option(min=0, max=1, help="Adam's, at the start.")
    ] = _USUAL.learning_rate,
    export_every: Annotated[
        str, typer.Option(metavar="DURATION", help="How often to export while following.")
    ] = "10m",
    accept_data_loss: Annotated[
        bool, typer.Option("--accept-data-loss", help="Go on where unread examples have been deleted.")
    ] = False,
) -> None:
    """Train a reference model on the job's output as it grows, until stopped."""
    from jobs.train.command import run_training

    export_every_s = _duration_ms(export_every, "--export-every") / 1000
    run_training(
        job, model, Settings(stop_at_end, batch_size, learning_rate, export_every_s), accept_data_loss
    )


def _duration_ms(text: str, flag: str) -> int:
    from pipeline.job.units import duration_ms

    try:
        return duration_ms(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None
