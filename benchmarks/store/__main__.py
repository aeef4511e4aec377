"""Measures fifokv beside RocksDB and fio, on Linux: python -m benchmarks.store --help"""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.store import tools, workloads
from benchmarks.store.data import GIB, KIB
from benchmarks.store.gets import Figures
from benchmarks.store.stores import ROCKSDB, Setup

Trial = Callable[[Path], Any]
Contest = tuple[str, dict[str, Trial]]
"""A title, and what each contestant does in an empty folder."""

_RESULTS = Path(__file__).parents[1] / "results"
_STORES = ("fifokv", *ROCKSDB)


def _each_store(workload: Callable[..., Any], names: tuple[str, ...], **arguments: Any) -> dict[str, Trial]:
    return {name: partial(workload, name, **arguments) for name in names}


def _sizes(args: argparse.Namespace) -> Iterator[tuple[str, int, int]]:
    for gib in args.gib:
        for kib in args.kib:
            yield f"{kib} KiB values, {gib:g} GiB", kib * KIB, int(gib * GIB)


def _write(args: argparse.Namespace) -> Iterator[Contest]:
    for title, value_bytes, total_bytes in _sizes(args):
        size: dict[str, Any] = {"setup": Setup(value_bytes), "total_bytes": total_bytes}
        trials = _each_store(workloads.write, _STORES, **size) | {"fio": partial(tools.fio_write, **size)}
        trials |= {f"db_bench-{style}": partial(tools.db_bench, style, **size) for style in ROCKSDB}
        yield f"Writes, then cold gets: {title}", trials


def _mixed(args: argparse.Namespace) -> Iterator[Contest]:
    for title, value_bytes, total_bytes in _sizes(args):
        setup = Setup(value_bytes, live_bytes=total_bytes // 2)
        trials = _each_store(workloads.mixed, _STORES, setup=setup, total_bytes=total_bytes)
        yield f"Writes with 15% reads and expiry: {title}", trials


def _compressed(args: argparse.Namespace) -> Iterator[Contest]:
    setup = Setup(64 * KIB, compression="lz4")
    trials = _each_store(workloads.write, _STORES, setup=setup, total_bytes=int(min(args.gib) * GIB))
    yield f"JSON features with lz4: 64 KiB values, {min(args.gib):g} GiB", trials


def _latency(args: argparse.Namespace) -> Iterator[Contest]:
    load = {"setup": Setup(64 * KIB), "seconds": args.seconds, "write_mib_per_s": 500}
    trials = _each_store(workloads.latency, ("fifokv", "fifo"), **load)
    yield "1,000 gets a second during writes", trials | {"fio": partial(tools.fio_latency, **load)}
    load["setup"] = Setup(64 * KIB, live_bytes=tools.PRELOADED_BYTES)
    yield "The same while files expire", _each_store(workloads.latency, ("fifokv", "fifo"), **load)


def _files(args: argparse.Namespace) -> Iterator[Contest]:
    for gib in (min(args.gib) * factor for factor in (0.125, 0.5, 2)):
        size = {"setup": Setup(64 * KIB), "total_bytes": int(gib * GIB), "gets": 300}
        trials = _each_store(workloads.write, ("fifokv", "fifo-unfiltered"), **size)
        yield f"Gets as the files grow in number: {gib:g} GiB", trials


def _index(args: argparse.Namespace) -> Iterator[Contest]:
    key_counts = [int(millions * 10**6) for millions in args.million_keys]
    trial = partial(workloads.index, key_counts=key_counts, most_seconds=args.index_seconds)
    yield "A growing index", {"fifokv": trial}


def _reopen(args: argparse.Namespace) -> Iterator[Contest]:
    for kib in args.kib:
        trial = partial(workloads.reopen, value_bytes=kib * KIB, total_bytes=int(min(args.gib) * GIB))
        yield f"64 tables, killed and opened again: {kib} KiB values", {"fifokv": trial}


def _opening(args: argparse.Namespace) -> Iterator[Contest]:
    for files in (args.files // 10, args.files):
        yield f"Opening a store of {files:,} files", {"fifokv": partial(workloads.many_files, files=files)}


_PARTS = {
    part.__name__[1:]: part
    for part in (_write, _mixed, _compressed, _latency, _files, _index, _reopen, _opening)
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.store", description="Measure fifokv.")
    parser.add_argument("--quick", action="store_true", help="small sizes and one round: under five minutes")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=list(_PARTS))
    parser.add_argument("--only", nargs="+", metavar="CONTESTANT", help="such as fifokv, fifo, fio")
    parser.add_argument("--kib", nargs="+", type=int, default=[1, 16, 64, 512], help="sizes of a value")
    parser.add_argument("--gib", nargs="+", type=float, default=[4, 40], help="sizes of a store")
    parser.add_argument("--million-keys", nargs="+", type=float, default=[2, 20, 200])
    parser.add_argument("--index-seconds", type=int, default=1800, help="after which the index stops growing")
    parser.add_argument("--files", type=int, default=50_000, help="for the part that times opening")
    parser.add_argument("--seconds", type=int, default=60, help="length of a latency run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir()), help="on the disk to test"
    )
    parser.add_argument("--json", type=Path, default=_RESULTS / time.strftime("store-%Y%m%d-%H%M%S.json"))
    if parser.parse_args().quick:
        parser.set_defaults(kib=[1, 64], gib=[1], million_keys=[0.2, 2], files=5000, seconds=5, rounds=1)
    return parser.parse_args()


def _check_machine(args: argparse.Namespace) -> None:
    needed_gib = (1.5 if not args.only or any("leveled" in name for name in args.only) else 1.1) * max(
        args.gib
    ) + 4
    if "index" in args.parts:
        needed_gib = max(needed_gib, 0.3 * max(args.million_keys))
    if "latency" in args.parts:
        needed_gib = max(needed_gib, 0.5 * args.seconds + 4)
    free_gib = shutil.disk_usage(args.folder).free / GIB
    if free_gib < needed_gib:
        sys.exit(f"{args.folder} has {free_gib:.0f} GiB free, and this needs {needed_gib:.0f}. Try --quick.")


def _takes_part(name: str, args: argparse.Namespace) -> bool:
    if args.only and name not in args.only:
        return False
    program = name.partition("-")[0]
    if program in ("fio", "db_bench") and not shutil.which(program):
        print(f"Leaving out {name}: {program} is not installed.", file=sys.stderr)
        return False
    return True


def _run_alone(trial: Trial, folder: Path) -> list[Figures]:
    with (
        tempfile.TemporaryDirectory(prefix="bench-store-", dir=folder) as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        result = process.submit(trial, Path(scratch) / "store").result()
    os.sync()  # Or the next contestant pays for this one's deletions.
    return result if isinstance(result, list) else [result]


def _print_medians(title: str, results: dict[str, list[list[Figures]]]) -> None:
    rows = [(name, rounds) for name, runs in results.items() for rounds in zip(*runs, strict=False)]
    columns = list(dict.fromkeys(column for _, rounds in rows for column in rounds[0]))
    table = Table("", *columns, title=title, box=box.MARKDOWN)
    for name, rounds in rows:
        medians = {column: statistics.median(row[column] for row in rounds) for column in rounds[0]}
        texts = {column: f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for column, n in medians.items()}
        table.add_row(name, *(texts.get(column, "") for column in columns))
    Console(width=190).print(table)


def main() -> None:
    args = _arguments()
    _check_machine(args)
    args.json.parent.mkdir(parents=True, exist_ok=True)
    report = {}
    for part in args.parts:
        for title, trials in _PARTS[part](args):
            results: dict[str, list[Any]] = {name: [] for name in trials if _takes_part(name, args)}
            report[title] = results
            for _ in range(args.rounds):
                for name, runs in results.items():
                    runs.append(_run_alone(trials[name], args.folder))
                    args.json.write_text(json.dumps(report, indent=1, ensure_ascii=False))
            _print_medians(title, results)


if __name__ == "__main__":
    main()
