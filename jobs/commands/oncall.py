"""The commands for whoever is on call."""

from typing import Annotated, Literal

import typer

from jobs.commands import JobFile

app = typer.Typer()

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Only those rejected since then: a time, or a duration such as 2h."),
]


@app.command()
def status(
    job: JobFile,
    as_json: Json = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")] = False,
    every: Annotated[float, typer.Option(min=0.1, metavar="SECONDS", help="With --watch.")] = 2,
) -> None:
    """Show a job's progress and counts, and what is wrong with it."""
    from jobs.status.command import run_status

    run_status(job, as_json, every if watch else None)


@app.command()
def explain(
    job: JobFile,
    key: Annotated[str, typer.Argument(metavar="KEY", help="A request's key.", show_default=False)],
    at: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="About when the request was: a time, or a duration such as 2h."),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0.1, metavar="N", help="The longest that each step of the search takes.")
    ] = 10,
    read_all: Annotated[
        bool, typer.Option("--all", help="Search everything, however long it takes.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what became of one request and its actions, and why."""
    from jobs.explain.command import run_explain

    run_explain(job, key, at, float("inf") if read_all else seconds, as_json)


@app.command()
def rejects(
    job: JobFile,
    reason: Annotated[
        Literal["invalid", "too_large", "late", "no_features"] | None, typer.Option(help="Only these.")
    ] = None,
    match: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only those with this in the error, source or payload.")
    ] = None,
    since: Since = None,
    show: Annotated[int, typer.Option(min=0, metavar="N", help="Records to print for each cause.")] = 3,
    read_all: Annotated[bool, typer.Option("--all", help="Read everything, however long it takes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every reject, one a line.")] = False,
) -> None:
    """List rejected records by their cause."""
    from jobs.rejects.listing import Wanted, run_rejects

    run_rejects(job, Wanted(reason, match, since), show, read_all, as_json)


@app.command()
def replay(
    job: JobFile,
    fix: Annotated[
        str | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Mends a payload: takes (side, bytes), returns bytes."),
    ] = None,
    since: Since = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")] = False,
    as_json: Json = False,
) -> None:
    """Join rejected records whose cause is mended. No example is ever written twice."""
    from jobs.rejects.replay import run_replay

    run_replay(job, fix, since, dry_run, as_json)
