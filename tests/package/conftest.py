"""The wheel, installed outside the checkout with no extra."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


class Installation:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv/bin"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder / "venv"}))

    def run(self, program, *arguments, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command, env = [self.bin / program, *arguments], inherited | environment
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)


def needed_by(distribution):
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            found = metadata.distribution(requirement.name)
            yield from (found, *needed_by(found))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The dependencies that the wheel declares are linked from this environment, to need no network."""
    place = Installation(tmp_path_factory.mktemp("installed"))
    # Builds the source archive, and the wheel from that.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", place.folder, ROOT], check=True)
    venv.create(place.folder / "venv", symlinks=True)
    [wheel] = place.folder.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--python", place.bin / "python", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel], check=True)
    [ours] = metadata.distributions(path=[str(place.packages)])
    for distribution in needed_by(ours):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (place.packages / top).exists():
                (place.packages / top).symlink_to(distribution.locate_file(top))
    return place
