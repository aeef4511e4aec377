"""The `fifokv` command. It is put together here, because replicas need Kafka, which fifokv does not know."""

import sys
from typing import Annotated

import typer

import fifokv.cli
from jobs.commands import serving, sql
from pipeline.errors import Failure

app = typer.Typer(
    help="Serve a fifokv store, look into it, check it and repair it.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(serving.app)
app.add_typer(fifokv.cli.app)
app.add_typer(sql.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"fifokv {version('fifojoin')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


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
