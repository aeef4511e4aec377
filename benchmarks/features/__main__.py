"""`python -m benchmarks.features`: each feature beside its baseline, the widest gap first."""

import argparse
import compileall
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.features import (
    backfills,
    commands,
    operations,
    port,
    scans,
    service,
    tfrecords,
    time_series,
    typed_tables,
)
from benchmarks.features.contest import Contest, Result, hold
from benchmarks.join import report
from benchmarks.join.measure import Failed
from devtools import maven

# Takes the scale of the input, and a folder for it.
Suite = Callable[[int, Path], Iterator[Contest]]

SUITES: dict[str, Suite] = {
    name: suite
    for part in (backfills, commands, operations, port, scans, service, tfrecords, time_series, typed_tables)
    for name, suite in part.SUITES.items()
}
_SCALES = (1, 10)
_NEEDED_BYTES = 4 * 2**30


def parser() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    options.add_argument("--quick", action="store_true", help="one round, not three")
    options.add_argument(
        "--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: 3"
    )
    options.add_argument(
        "--only", action="append", metavar="NAME", help=f"those that start so, of: {', '.join(SUITES)}"
    )
    return options


def table(results: Sequence[Result]) -> str:
    sizes: dict[str, list[Result]] = {}
    for result in results:
        sizes.setdefault(result.feature, []).append(result)
    rows = [["Feature", "Baseline", "Records", "Ours, s", "Baseline, s", "Gap", "Gap at 1/10", "CPU gap"]]
    for small, large in sorted(((each[0], each[-1]) for each in sizes.values()), key=lambda p: -p[1].gap):
        count, tenth = (f"{large.count:,}", f"{small.gap:.2f}") if large.count else ("", "")
        seconds = [f"{cost.seconds:.3f}" for cost in (large.ours, large.baseline)]
        cpu_gap = f"{large.ours.cpu_s / large.baseline.cpu_s:.2f}"
        rows.append([large.feature, large.baseline_name, count, *seconds, f"{large.gap:.2f}", tenth, cpu_gap])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width if at < 2 else "-" * (width - 1) + ":" for at, width in enumerate(widths)])
    cells = (
        [*map(str.ljust, row[:2], widths[:2], strict=True), *map(str.rjust, row[2:], widths[2:], strict=True)]
        for row in rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def run(names: Sequence[str], rounds: int, scratch: Path) -> tuple[list[Result], list[str]]:
    """The results, and the suites that failed."""
    results, failed = [], []
    for name in names:
        started, found = time.monotonic(), []
        try:
            for scale in _SCALES:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    for contest in SUITES[name](scale, Path(folder)):
                        found += hold(contest, rounds, scratch)
            results += found
        except Failed as error:
            print(f"{name} failed. {error}", file=sys.stderr)
            failed.append(name)
        print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    return results, failed


def main() -> None:
    options = parser().parse_args()
    names = [name for name in SUITES if name.startswith(tuple(options.only or [""]))]
    if not names:
        parser().error(f"no name starts with {' or '.join(options.only)}")
    if service.SUITES.keys() & names and (reason := maven.missing_tools()):
        print(f"Leaving out {', '.join(service.SUITES)}, as Kafka cannot run: {reason}.", file=sys.stderr)
        names = [name for name in names if name not in service.SUITES]
    if port.SUITES.keys() & names and (reason := port.missing_tools()):
        print(f"Leaving out {', '.join(port.SUITES)}: {reason}.", file=sys.stderr)
        names = [name for name in names if name not in port.SUITES]
    if shutil.disk_usage(tempfile.gettempdir()).free < _NEEDED_BYTES:
        sys.exit(f"{tempfile.gettempdir()} has under 4 GiB free. Set TMPDIR to a folder with more.")
    for package in ("fifokv", "pipeline", "jobs", "benchmarks"):  # As installing them does.
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up, as on Ctrl-C.
    with tempfile.TemporaryDirectory(prefix="fifojoin-bench-") as scratch, service.servers:
        results, failed = run(names, 1 if options.quick else options.rounds, Path(scratch))
    print(table(results))
    for result in {result.feature: result for result in results if result.ours.memory_bytes}.values():
        ours, theirs = (cost.memory_bytes // 2**20 for cost in (result.ours, result.baseline))
        print(f"{result.feature}: {ours:,} MiB of memory at most; {result.baseline_name}: {theirs:,} MiB")
    report.save(path := report.results_path("features"), {"results": [asdict(result) for result in results]})
    print(f"Wrote {path}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
