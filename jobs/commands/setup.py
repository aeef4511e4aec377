"""The commands that write a job, try it, and show its output."""

import typer

app = typer.Typer()
