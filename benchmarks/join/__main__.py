"""`python -m benchmarks.join`: the whole table, or one cell if any of a cell's options is given."""

import argparse
import math
import re
import signal
import sys
from dataclasses import fields, replace

from benchmarks.join import live, report
from benchmarks.join.cells import BRIEF, BRIEF_LIMIT_S, BRIEF_MINUTES, QUICK, TABLE, Cell
from benchmarks.join.check import WrongOutput
from benchmarks.join.contestants import NAMES, Contestant
from benchmarks.join.measure import TIMEOUT_S, Failed
from benchmarks.join.race import race
from benchmarks.join.records import CONTENTS
from benchmarks.join.workload import GIB, JOBS, KIB, MIB, Shape
from devtools import maven


def size(text: str) -> int:
    match = re.fullmatch(r"([\d.]+) ?([KMG])(iB)?", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64KiB, 512MiB or 10GiB")
    return int(float(match[1]) * {"K": KIB, "M": MIB, "G": GIB}[match[2]])


def amount(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be more than 0")
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parser() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(prog="python -m benchmarks.join", description=__doc__)
    sizes = options.add_mutually_exclusive_group()
    sizes.add_argument("--quick", action="store_true", help="one small cell, one round")
    sizes.add_argument(
        "--brief",
        action="store_true",
        help="the table in half an hour: smaller inputs, and one round of a peer that is far behind",
    )
    options.add_argument(
        "--cells", type=count, nargs="+", metavar="N", help="only these of the table, from 1"
    )
    limits = f"of a trial; default: {TIMEOUT_S}, or {BRIEF_LIMIT_S} with --brief"
    options.add_argument("--limit", type=amount, metavar="SECONDS", help=limits)
    options.add_argument("--rounds", type=count, help="default: 3")
    options.add_argument(
        "--contestants",
        nargs="+",
        type=Contestant,
        default=[Contestant(name) for name in NAMES],
        help=f"of {', '.join(NAMES)}; NAME,KEY=VALUE,TABLE/KEY=VALUE changes entries of settings.toml",
    )
    cell = options.add_argument_group("one cell")
    cell.add_argument("--record-size", dest="record_bytes", type=size, help="default: 64KiB")
    cell.add_argument("--total", dest="total_bytes", type=size, help="default: 6GiB")
    cell.add_argument("--state", dest="state_bytes", type=size, help="what a window holds; default: 2GiB")
    cell.add_argument("--format", choices=["example", "json"], help="default: example")
    cell.add_argument("--content", choices=CONTENTS, help="default: random; items needs --format json")
    cell.add_argument("--job", nargs="+", choices=JOBS, help="default: on_action")
    cell.add_argument("--partitions", type=count, help="default: 4")
    cell.add_argument("--workers", type=count, help="default: 1")
    cell.add_argument("--seed", type=count, help="default: 1")
    alone = options.add_argument_group(
        "fifojoin alone, under live load; these take a cell's options but --total"
    )
    modes = alone.add_mutually_exclusive_group()
    modes.add_argument(
        "--steady", type=amount, metavar="MINUTES", help="throughput, memory, descriptors, disk"
    )
    modes.add_argument(
        "--delay",
        type=amount,
        nargs="?",
        const=30,
        metavar="SECONDS",
        help="from action to example; default: 30",
    )
    alone.add_argument("--rate", type=size, default="200MiB", help="of features a second; default: 200MiB")
    alone.add_argument(
        "--roll", help="of the output folder; default: 1s with --delay, else the job's default"
    )
    return options


def chosen_cells(options: argparse.Namespace) -> list[Cell]:
    given = {field.name: value for field in fields(Shape) if (value := getattr(options, field.name))}
    if not (given or options.job or options.workers):
        table = QUICK if options.quick else BRIEF if options.brief else TABLE
        if max(options.cells or [0]) > len(table):
            raise Failed(f"The table's last cell is {len(table)}. Give --cells numbers up to that.")
        return [table[number - 1] for number in options.cells] if options.cells else table
    if options.brief or options.cells:
        raise Failed("--brief and --cells are for the table. Leave them out to run a cell of your own.")
    shape = replace(QUICK[0].shape if options.quick else Shape(), **given)
    if shape.content == "items" and shape.format != "json":
        raise Failed("Only JSON records have items. Add --format json.")
    return [Cell(shape, job, options.workers or 1) for job in options.job or ["on_action"]]


def run_table(options: argparse.Namespace) -> None:
    path = report.results_path("join")
    settings = {contestant.spec: contestant.settings for contestant in options.contestants}
    done = []
    rounds = options.rounds or (1 if options.quick else 3)
    budget_s = BRIEF_MINUTES * 60 if options.brief else math.inf
    limit_s = options.limit or (BRIEF_LIMIT_S if options.brief else TIMEOUT_S)
    for cell in race(chosen_cells(options), options.contestants, rounds, limit_s, budget_s):
        cell["summary"] = report.summarize(cell)
        print(report.table(cell["title"], cell["summary"]), flush=True)
        done.append(cell)
        report.save(path, {"settings": settings, "cells": done})
    print(f"Wrote {path}")
    if any("error" in trial for cell in done for trial in cell["trials"]):
        raise Failed("A contestant failed, and has no figures for that cell.")


def run_live(options: argparse.Namespace) -> None:
    cell = chosen_cells(options)[0]
    folder = {"roll": options.roll} if options.roll else {}
    if options.steady:
        mode, seconds, outputs = "steady", options.steady * 60, [folder]
    elif cell.job == "on_action":
        mode, seconds, outputs = "delay", options.delay, [live.TO_TOPIC, {"roll": "1s", **folder}]
    else:
        raise Failed("--delay needs --job on_action. The other jobs wait for the window to close.")
    runs = []
    for output in outputs:
        runs.append(live.run(cell, options.rate, seconds, output))
        print((report.steadiness if options.steady else report.delays)(runs[-1]), flush=True)
    path = report.results_path(mode)
    report.save(path, {"runs": runs})
    print(f"Wrote {path}")


def main() -> None:
    options = parser().parse_args()
    if reason := maven.missing_tools():
        sys.exit(f"Kafka cannot run: {reason}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up, as on Ctrl-C.
    try:
        (run_live if options.steady or options.delay else run_table)(options)
    except (Failed, WrongOutput) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")


if __name__ == "__main__":
    main()
