"""The `fifokv` command that loads time series."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from fifokv.cli import StorePath

app = typer.Typer()


@app.command()
def load(
    path: StorePath,
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="Text, or gzip if it ends in .gz. - is standard input.",
        ),
    ],
    table: Annotated[
        str, typer.Option(metavar="NAME", help="The series table, which is created if need be.")
    ],
    form: Annotated[
        Literal["line", "opentsdb"],
        typer.Option("--format", help="InfluxDB's line protocol, or OpenTSDB's put lines."),
    ] = "line",
    precision: Annotated[
        Literal["s", "ms", "us", "ns"] | None,
        typer.Option(help="The unit of the times.  [default: told from their size]"),
    ] = None,
    ttl: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long points are kept.  [default: 100 years]")
    ] = None,
    max_series: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="The table's limit on series.  [default: 1000000]")
    ] = None,
) -> None:
    """Load time series. A bad line is reported, the rest is loaded, and the exit status is then 1."""
    from pipeline.extras import needs_extra
    from pipeline.job.units import duration_ms

    try:
        kept = None if ttl is None else timedelta(milliseconds=duration_ms(ttl))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--ttl") from None
    with needs_extra("series", "fifokv load"):
        from fifokv.series.files import load_files
    if load_files(path, table, files, form, precision, kept, max_series):
        raise typer.Exit(1)
