"""The commands that a user waits for: init, check, inspect, and each program's start."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.features.backfills import REQUESTS, backfill, write_inputs
from benchmarks.features.contest import Contest, Contestant, expect, run_peer, run_program
from benchmarks.features.traffic import FIELDS, Traffic
from pipeline.job import load_job

_EMPTY_PROGRAM = "import typer; app = typer.Typer(rich_markup_mode=None); app.command()(lambda: 0); app()"


def _prints(text: str, *command: object) -> Contestant:
    return Contestant(
        lambda at: run_program(at, *command),
        lambda _, printed: expect(f"whether it prints {text!r}", text in printed, True),
    )


def looking(scale: int, folder: Path) -> Iterator[Contest]:
    """The inputs are small enough for all three to read every record."""
    traffic = Traffic(REQUESTS * scale)
    files = write_inputs(folder, traffic, "jsonl")
    joined = backfill(traffic, files)
    joined.prepare(folder)
    joined.run(folder)
    flags, clicks = ("--features", files[0], "--actions", files[1]), len(traffic.actions)

    def check_proposal(at: Path, _: object) -> None:
        log = load_job(at / "job.toml", kafka=False).features
        expect("the proposal", (log.key, log.time, log.fields), ("request_id", "ts", FIELDS))

    features = {
        "init": Contestant(lambda at: run_program(at, "fifojoin", "init", *flags), check_proposal),
        "check": _prints(f"({clicks:,} of {clicks:,})", "fifojoin", "check", folder / "job.toml", *flags),
        "inspect": _prints(f"{traffic.count:,} examples", "fifojoin", "inspect", folder / "out"),
    }
    baseline = Contestant(
        lambda at: run_peer(at, "summarize", *files),
        lambda _, printed: expect("the numbers of rows", printed.split(), [str(traffic.count), str(clicks)]),
    )
    yield Contest(traffic.count, "DuckDB's SUMMARIZE of the logs", baseline, features)


def starting(scale: int, folder: Path) -> Iterator[Contest]:
    if scale == 1:  # There is no input to scale.
        features = {f"{name} --help": _prints("Usage", name, "--help") for name in ("fifojoin", "fifokv")}
        baseline = _prints("Usage", "python", "-c", _EMPTY_PROGRAM, "--help")
        yield Contest(0, "an empty Typer program", baseline, features)


SUITES = {"init-check-inspect": looking, "start-up": starting}
