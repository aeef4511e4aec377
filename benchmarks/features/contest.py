"""Times features beside their baseline: in turns, each in a new folder, and checked before it counts."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.join.measure import Failed

_TIMEOUT_S = 300


@dataclass(frozen=True)
class Contestant:
    run: Callable[[Path], Any]  # the only part that is timed
    check: Callable[[Path, Any], None]  # takes what `run` returned, and raises Failed
    prepare: Callable[[Path], object] = lambda folder: None
    # Where the contestant is a server that `prepare` starts: its CPU seconds and its peak memory so far.
    usage: Callable[[], tuple[float, int]] = lambda: (0, 0)


@dataclass(frozen=True)
class Contest:
    """Features that share an input and a baseline."""

    count: int  # of the input's requests or records
    baseline_name: str
    baseline: Contestant
    features: Mapping[str, Contestant]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_s: float
    memory_bytes: int  # of a server; otherwise 0


@dataclass(frozen=True)
class Result:
    feature: str
    baseline_name: str
    count: int
    ours: Cost
    baseline: Cost
    gap: float  # the median of the rounds' ratios of time; below 1, we are the faster


def hold(contest: Contest, rounds: int, scratch: Path) -> list[Result]:
    everyone = {"": contest.baseline, **contest.features}
    costs: dict[str, list[Cost]] = {name: [] for name in everyone}
    for number in range(rounds):
        for name in reversed(everyone) if number % 2 else everyone:
            try:
                costs[name].append(_trial(everyone[name], scratch))
            except Failed as error:
                raise Failed(f"{name or contest.baseline_name}: {error}") from None
    return [
        Result(
            name,
            contest.baseline_name,
            contest.count,
            _median(costs[name]),
            _median(costs[""]),
            statistics.median(a.seconds / b.seconds for a, b in zip(costs[name], costs[""], strict=True)),
        )
        for name in contest.features
    ]


def expect(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise Failed(f"{what} is {got!r:.300}, and should be {expected!r:.300}.")


def run_program(folder: Path, *command: object) -> str:
    """Returns what it printed. The program is one of this environment's, such as fifojoin or python."""
    program, *arguments = map(str, command)
    done = subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_S,
    )
    if done.returncode:
        raise Failed(f"{program} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def run_peer(folder: Path, name: str, *arguments: object) -> str:
    root = Path(__file__).parents[2]
    start = f"import runpy, sys; sys.path.append({str(root)!r}); runpy.run_module(sys.argv.pop(1))"
    return run_program(folder, "python", "-c", start, f"benchmarks.features.peers.{name}", *arguments)


def _trial(contestant: Contestant, scratch: Path) -> Cost:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        contestant.prepare(folder)
        cpu_s, started = _cpu_seconds() + contestant.usage()[0], time.perf_counter()
        result = contestant.run(folder)
        seconds, (server_cpu_s, memory_bytes) = time.perf_counter() - started, contestant.usage()
        cost = Cost(seconds, _cpu_seconds() + server_cpu_s - cpu_s, memory_bytes)
        contestant.check(folder, result)
    return cost


def _cpu_seconds() -> float:
    """Ours, and that of the programs that have ended. The servers are still running, so are not counted."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _median(costs: Sequence[Cost]) -> Cost:
    seconds, cpu_s = statistics.median(c.seconds for c in costs), statistics.median(c.cpu_s for c in costs)
    return Cost(seconds, cpu_s, max(c.memory_bytes for c in costs))
