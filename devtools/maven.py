"""Fetches Java libraries, with everything that they depend on, through Maven."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from devtools.cache import cached_folder

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
_POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
<modelVersion>4.0.0</modelVersion><groupId>local</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies>{}</dependencies>
</project>"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def missing_tools() -> str | None:
    """Why Java programs cannot be fetched and run here, or None if they can."""
    missing = [tool for tool in ("java", "mvn") if shutil.which(tool) is None]
    if not missing:
        return None
    return f"{' and '.join(missing)} not found on PATH: install Java 25 and Maven 3.10"


def classpath(name: str, artifacts: Sequence[str]) -> str:
    """A class path that holds the `group:artifact:version` artifacts."""
    pom = _POM.format("".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts))

    def fetch(folder: Path) -> None:
        (folder / "pom.xml").write_text(pom)
        options = ["--batch-mode", "--quiet", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        maven = subprocess.run(
            ["mvn", *options, _COPY_DEPENDENCIES], cwd=folder, capture_output=True, text=True
        )
        if maven.returncode:
            raise RuntimeError(f"Maven could not fetch {name}:\n{maven.stdout}{maven.stderr}")

    return str(cached_folder(name, pom, fetch) / "*")
