"""The --version flag of both programs."""

from typing import Annotated

import typer


def add_version_flag(app: typer.Typer, program: str) -> None:
    def show(is_asked: bool) -> None:
        if is_asked:
            from importlib.metadata import version

            print(f"{program} {version('fifojoin')}")
            raise typer.Exit

    @app.callback()
    def flags(
        version: Annotated[
            bool, typer.Option("--version", callback=show, is_eager=True, help="Show the version and exit.")
        ] = False,
    ) -> None:
        pass
