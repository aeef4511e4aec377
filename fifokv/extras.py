"""What to tell a user who lacks one of the distribution's extras."""

import shlex
import sys


def install_command(extra: str) -> str:
    """It names this interpreter, where pip finds fifojoin installed and so fetches only what is missing."""
    return f'{shlex.quote(sys.executable)} -m pip install "fifojoin[{extra}]"'


def missing_extra(extra: str, purpose: str) -> str:
    return f"{purpose} needs the {extra} extra.\nInstall it with: {install_command(extra)}"
