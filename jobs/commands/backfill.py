"""The command that joins files."""

import typer

app = typer.Typer()
