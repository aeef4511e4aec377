"""The commands' arguments. Each imports its program only when called, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.", show_default=False)]
