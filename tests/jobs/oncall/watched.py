"""A job on the real broker, with the on-call commands run in this process, as that is quicker."""

import json
import uuid
from contextlib import contextmanager

from typer.testing import CliRunner

from jobs.cli import app
from tests.service import Service

T = 1_767_225_600_000
MEND = """
def f(side, payload):
    return payload.replace(b'"when"', b'"ts"').replace(b"1.5", b'"mended"')
"""


def request(key, ms=0, **fields):
    return {"key": key, "ts": T + ms, "text": "hello", **fields}


def action(key, ms, **fields):
    return {"key": key, "ts": T + ms, **fields}


def timeless(key, ms=0, **fields):
    """MEND mends it."""
    return {"key": key, "when": T + ms, **fields}


class Watched(Service):
    def command(self, name, *flags, columns=200):
        unhurried = {"explain": ["--seconds", "600"], "rejects": ["--all"]}.get(name, [])
        words = [name, str(self.job_file()), *unhurried, *flags]
        return CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": str(columns)}).stdout

    def ask(self, name, *flags):
        return json.loads(self.command(name, *flags, "--json"))

    def replay(self, *flags):
        return {(t["side"], t["verdict"]): t["records"] for t in self.ask("replay", *flags)["tallies"]}

    def function(self, source):
        """The name of the function `f` in this source, which is put beside the job file."""
        name = f"code_{uuid.uuid4().hex}"
        (self.folder / f"{name}.py").write_text(f"import json\n{source}\n")
        return f"{name}:f"

    def pass_time(self, ms):
        """Moves both clocks of every partition, with records whose keys start with "later"."""
        for side in ("features", "actions"):
            self.send(
                side, [request(f"later-{ms}-{n}", ms, event="click") for n in range(16 * self.partitions)]
            )

    @contextmanager
    def replayed(self):
        """Makes `examples` and `labels` read the replays' output."""
        before = self.settings["output"]
        where = (
            {"topic": f"{before['topic']}.replayed"}
            if "topic" in before
            else {"path": f"{before['path']}/replayed"}
        )
        self.settings["output"] = before | where
        yield
        self.settings["output"] = before

    def replayed_labels(self):
        with self.replayed():
            return self.labels()
