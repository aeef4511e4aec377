"""The commands that write a job, try it, and show its output."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jobs.commands import JobFile

app = typer.Typer()


def _flag(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Records = Annotated[int, typer.Option(min=1, metavar="N", help="The most feature records to sample.")]


@app.command()
def init(
    features: Annotated[list[str], _flag("X", "A file, folder or glob (may repeat), or a topic.")],
    actions: Annotated[list[str], _flag("Y", "The same, for the actions.")],
    job: Annotated[Path, typer.Argument(metavar="[JOB]", help="The job file to write.")] = Path("job.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the job file if there is one.")] = False,
    kafka: Annotated[str | None, _flag("ADDRESS", "Read X and Y as topics of this cluster.")] = None,
    kafka_config: Annotated[Path | None, _flag("FILE", "librdkafka settings, as NAME=VALUE lines.")] = None,
    kafka_option: Annotated[list[str] | None, _flag("NAME=VALUE", "One setting.", "-X")] = None,
    schema_registry: Annotated[str | None, _flag("URL", "For Avro or Protobuf with schema ids.")] = None,
    features_schema: Annotated[str | None, _flag("FILE[#MESSAGE]", "For bare Avro or Protobuf.")] = None,
    actions_schema: Annotated[str | None, _flag("FILE[#MESSAGE]", "The same, for the actions.")] = None,
    name: Annotated[str | None, _flag("TEXT", "The job's name.")] = None,
    key: Annotated[str | None, _flag("FIELD", "The features' key.")] = None,
    action_key: Annotated[str | None, _flag("FIELD", "The actions' key.")] = None,
    time: Annotated[str | None, _flag("FIELD", "The features' time.")] = None,
    action_time: Annotated[str | None, _flag("FIELD", "The actions' time.")] = None,
    time_format: Annotated[str | None, _flag("PATTERN", 'For dates, as in "%d/%m/%Y %H:%M".')] = None,
    time_unit: Annotated[str | None, _flag("UNIT", "For times that are numbers: s, ms, us or ns.")] = None,
    timezone: Annotated[str | None, _flag("ZONE", "For dates that name no zone.")] = None,
    items: Annotated[str | None, _flag("FIELD", "The list of items, or '' for none.")] = None,
    item_key: Annotated[str | None, _flag("FIELD", "The id within an item.")] = None,
    item: Annotated[str | None, _flag("FIELD", "The item that an action is on.")] = None,
    action_type: Annotated[str | None, _flag("FIELD", "An action's type, or '' for none.", "--type")] = None,
    label: Annotated[list[str] | None, _flag("TYPE", "An action type to learn (may repeat).")] = None,
    exposure: Annotated[str | None, _flag("TYPE", "The type that means seen, or '' for none.")] = None,
    window: Annotated[str | None, _flag("DURATION", "How long to wait for actions.")] = None,
    records: Records = 50_000,
) -> None:
    """Sample two logs and write a job file for them.

    Each setting is proposed from the sample unless a flag gives it.
    """
    from jobs.init.command import run_init
    from jobs.init.wishes import Connection, Wishes

    wishes = Wishes(
        paths={"features": features, "actions": actions},
        schemas={"features": features_schema, "actions": actions_schema},
        keys={"features": key, "actions": action_key},
        times={"features": time, "actions": action_time},
        time_format=time_format,
        time_unit=time_unit,
        timezone=timezone,
        name=name,
        items=items,
        item_key=item_key,
        item=item,
        type=action_type,
        labels=label or [],
        exposure=exposure,
        window=window,
        records=records,
    )
    run_init(job, force, wishes, Connection(kafka, kafka_config, kafka_option or [], schema_registry))


@app.command()
def check(
    job: JobFile,
    features: Annotated[list[str] | None, _flag("PATH", "Try these files, not the topics.")] = None,
    actions: Annotated[list[str] | None, _flag("PATH", "The same, for the actions.")] = None,
    decimal_mark: Annotated[Literal[".", ","] | None, typer.Option(help="As for backfill.")] = None,
    records: Records = 100_000,
) -> None:
    """Try a job on a sample of its input. Changes nothing."""
    from jobs.check.command import run_check

    raise typer.Exit(0 if run_check(job, features or [], actions or [], decimal_mark, records) else 1)


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help="An output folder, job file, file or glob.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,  # a glob, expanded
    label: Annotated[list[str] | None, _flag("NAME", "A label, where no parse spec names them.")] = None,
    show: Annotated[int, typer.Option(min=0, metavar="N", help="Examples to print.")] = 2,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most examples to read.")] = 200_000,
    read_all: Annotated[bool, typer.Option("--all", help="Read everything, however long it takes.")] = False,
) -> None:
    """Show what TFRecords hold: counts, label rates, features, examples."""
    from jobs.inspect.command import run_inspect

    run_inspect([path, *(more or [])], label or [], show, None if read_all else limit)
