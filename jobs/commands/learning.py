"""The commands that train on the output."""

from pathlib import Path
from typing import Annotated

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
    from pipeline.job.units import duration_ms

    try:
        export_every_s = duration_ms(export_every) / 1000
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--export-every") from None
    run_training(
        job, model, Settings(stop_at_end, batch_size, learning_rate, export_every_s), accept_data_loss
    )
