"""Prometheus and promtool, for testing the metrics, the rules and the dashboard."""

import json
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any


def missing_tools() -> str | None:
    """Why Prometheus cannot run here, or None if it can."""
    missing = [tool for tool in ("prometheus", "promtool") if shutil.which(tool) is None]
    return f"{' and '.join(missing)} not found on PATH: install Prometheus" if missing else None


def promtool(*arguments: str | Path, text: str = "") -> str:
    """Its output, given `text` as its input. Raises RuntimeError if it finds a fault."""
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"promtool ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def get(url: str) -> str:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as reply:
        return str(reply.read().decode())


class Prometheus:
    """The HTTP API of a running server."""

    def __init__(self, address: str) -> None:
        self._url = f"http://{address}/api/v1"

    def values(self, query: str) -> list[float]:
        """The present value of each series."""
        return [float(series["value"][1]) for series in self._ask("query", query=query)["result"]]

    def rules(self) -> dict[str, dict[str, Any]]:
        """By name, each with its health and, for an alert, its state."""
        return {rule["name"]: rule for group in self._ask("rules")["groups"] for rule in group["rules"]}

    def _ask(self, path: str, **parameters: str) -> Any:
        return json.loads(get(f"{self._url}/{path}?{urllib.parse.urlencode(parameters)}"))["data"]
