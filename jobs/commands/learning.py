"""The commands that train on the output."""

import typer

app = typer.Typer()
