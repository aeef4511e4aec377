"""The `fifokv` command. It is put together here, because replicas need Kafka, which fifokv does not know."""

import sys

import typer

import fifokv.cli
from jobs.commands import load, serving, sql
from jobs.commands.version import add_version_flag
from pipeline.errors import Failure

app = typer.Typer(
    help="Serve a fifokv store, look into it, check it and repair it.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
add_version_flag(app, "fifokv")
app.add_typer(serving.app)
app.add_typer(fifokv.cli.app)
app.add_typer(sql.app)
app.add_typer(load.app)


def main() -> None:
    try:
        app(prog_name="fifokv")
    except fifokv.Error as error:
        sys.exit(str(error))
    except Failure as failure:
        print(failure, file=sys.stderr)
        sys.exit(failure.exit_status)


if __name__ == "__main__":
    main()
