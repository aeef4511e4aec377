"""The commands' arguments. Each imports its program only when called, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]


class LogFormat(StrEnum):
    AUTO = "auto"
    TEXT = "text"
    JSON = "json"


LogOption = Annotated[LogFormat, typer.Option(help="auto is text on a terminal, and JSON otherwise.")]
