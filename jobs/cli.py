"""The `fifojoin` command."""

import sys

import typer

from jobs.commands import backfill, learning, oncall, quality, service, setup
from jobs.commands.version import add_version_flag
from pipeline.errors import Failure

app = typer.Typer(
    help="Joins a recommender's feature and action logs into training data.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
add_version_flag(app, "fifojoin")
for commands in (service, oncall, backfill, setup, learning, quality):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app()
    except Failure as failure:
        print(failure, file=sys.stderr)
        sys.exit(failure.exit_status)
