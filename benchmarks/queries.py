"""`python -m benchmarks.queries [GIB]`: SQL on a job's store, while its worker has it open.

The worker's own partitions fill the store with JSON records of 64 KiB, in this process and without Kafka.
With --index-cost, they fill small stores with and without an index in turns, and the CPU time is compared.
"""

import argparse
import base64
import operator
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.features.contest import expect, run_program
from fifokv.sql.database import Database
from pipeline.job import parse_job
from pipeline.join.position import Position
from pipeline.model import Record
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import open_destination
from pipeline.output.entry import Inputs
from pipeline.query import connect
from pipeline.query.index import index_name
from pipeline.records import formats_for
from pipeline.worker.local import LocalStore
from pipeline.worker.partition import Partition, Shared

_RECORD_BYTES = 64 * 1024
_PARTITIONS = 4
_BATCH = 16
_REQUESTS_PER_USER = 32
_START_MS = 1_735_689_600_000
_JOB = """
name = "queries"
features.fields = {user_id = "string", blob = "string"}
join = {window = "1d", emit = "on_action"}
labels.click = {}
store.index = INDEX
"""
_INDEXES = {
    "No index": [],
    "A field at the record's start": ["user_id"],
    "A field that is missing": ["other"],
}
_COST_RECORDS = 8192
_COST_ROUNDS = 15

Case = tuple[Sequence[int | str], object]  # a query's parameters, and the first cell of its answer


def fill(shared: Shared, count: int) -> Counter[str]:
    """Returns how many requests each user has. They are a millisecond apart."""
    dice, users = random.Random(count), Counter[str]()
    blob = base64.b64encode(dice.randbytes(_RECORD_BYTES * 3 // 4))
    with closing(open_destination(shared.job)) as destination:
        inputs = Inputs(_PARTITIONS, "features", "actions")
        logs = [CommitLog(shared.job, inputs, destination, number, "") for number in range(_PARTITIONS)]
        partitions = [Partition(shared, number, log) for number, log in enumerate(logs)]
        for partition in partitions:
            partition.claim(Position.start)
            partition.settle(block=True)
        for first in range(0, count, _BATCH):
            partition, records = partitions[first // _BATCH % _PARTITIONS], []
            offset = partition.cursor["features"]
            for n in range(_BATCH):
                users[user := f"user-{dice.randrange(count // _REQUESTS_PER_USER)}"] += 1
                value = b'{"user_id":"%b","blob":"%b"}' % (user.encode(), blob)
                records.append(
                    Record(offset + n, _START_MS + first + n, dice.randbytes(16).hex().encode(), value)
                )
            partition.feed("features", records, offset + _BATCH, _START_MS + count)
        for partition in partitions:
            partition.commit()
            partition.settle(block=True)
            partition.close(save=True)
    return users


def measure(database: Database, title: str, query: str, cases: Sequence[Case]) -> None:
    """Each answer is checked by its number of rows or, for a count, by its value."""
    process, times_ms = psutil.Process(), []
    read_bytes = process.io_counters().read_bytes
    for parameters, expected in cases:
        started = time.perf_counter()
        rows = database.execute(query, parameters).fetchall()
        times_ms.append(1000 * (time.perf_counter() - started))
        expect(title, rows[0][0] if "count(*)" in query else len(rows), expected)
    read_kib = (process.io_counters().read_bytes - read_bytes) / len(cases) / 1024
    print(f"| {title} | {statistics.median(times_ms):,.1f} | {max(times_ms):,.1f} | {read_kib:,.0f} |")


def ask(path: Path, users: Counter[str]) -> None:
    count, dice = users.total(), random.Random(0)
    some: list[Case] = [([user], users[user]) for user in dice.sample(sorted(users), min(200, len(users)))]
    half: list[Case] = [([_START_MS + count // 4, _START_MS + count * 3 // 4 - 1], count // 2)] * 3
    latest: list[Case] = [([_START_MS + count - count // 100, _START_MS + count], count // 100)] * 3
    started = time.perf_counter()
    with connect(path) as database:
        print(f"Connecting took {time.perf_counter() - started:.2f} s.")
        print("| Query | Median, ms | Slowest, ms | Read from disk, KiB |\n|---|--:|--:|--:|")
        measure(database, "All requests of a user", "SELECT * FROM requests WHERE user_id = ?", some)
        measure(database, "Their count", "SELECT count(*) FROM requests WHERE user_id = ?", some)
        counted = "SELECT count(*) FROM requests WHERE time_ms BETWEEN ? AND ?"
        measure(database, "Count over half of the time", counted, half)
        measure(database, "Count over the last hundredth", counted, latest)
        measure(
            database, "The 5 newest", "SELECT * FROM requests ORDER BY time_ms DESC LIMIT 5", [([], 5)] * 3
        )
    [user], expected = some[0]
    started = time.perf_counter()
    query = f"SELECT * FROM requests WHERE user_id = '{user}'"
    printed = run_program(path, "python", "-m", "jobs.store_cli", "sql", path, query)
    expect("the number of lines", printed.count("\n") - 1, expected)
    print(f"The command took {time.perf_counter() - started:.2f} s for one user.")


@contextmanager
def worker(index: list[str]) -> Iterator[Shared]:
    with tempfile.TemporaryDirectory(prefix="fifojoin-bench-") as folder, ThreadPoolExecutor(1) as executor:
        job = parse_job(_JOB.replace("INDEX", repr(index)), folder, kafka=False)
        with closing(LocalStore(job, job.store.path / "worker-0")) as store:
            yield Shared(job, formats_for(job), store, executor, lambda *_: {})


def index_cost(rounds: int) -> None:
    """All threads count, through the closing of the store, which hands the last keys to RocksDB."""
    costs_us: dict[str, list[float]] = {title: [] for title in _INDEXES}
    for number in range(rounds):
        for title in reversed(_INDEXES) if number % 2 else _INDEXES:
            with worker(_INDEXES[title]) as shared:
                started = time.process_time()
                fill(shared, _COST_RECORDS)
                shared.store.features.close()
                costs_us[title].append(1e6 * (time.process_time() - started) / _COST_RECORDS)
    print("| Index | CPU a record, µs | More than with none: median | quartiles |\n|---|--:|--:|--:|")
    for title, costs in costs_us.items():
        low, median, high = statistics.quantiles(map(operator.sub, costs, costs_us["No index"], strict=True))
        print(f"| {title} | {statistics.median(costs):.1f} | {median:.1f} | {low:.1f} to {high:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.queries", description=__doc__)
    parser.add_argument("gib", type=float, nargs="?", default=20.0, help="the store's size; default: 20")
    parser.add_argument("--index-cost", action="store_true", help="measure writing, not queries")
    options = parser.parse_args()
    count = max(2, round(options.gib * 2**30 / _RECORD_BYTES / _BATCH)) * _BATCH
    needed_bytes = (_COST_RECORDS if options.index_cost else count) * _RECORD_BYTES + 2**31
    if shutil.disk_usage(tempfile.gettempdir()).free < needed_bytes:
        sys.exit(f"{tempfile.gettempdir()} has too little room. Set TMPDIR to a folder with more.")
    if options.index_cost:
        index_cost(_COST_ROUNDS)
        return
    with worker(["user_id"]) as shared:
        users, features = fill(shared, count), shared.store.features
        index_bytes = sum(features.table(index_name(n)).stats().disk_bytes for n in range(_PARTITIONS))
        print(
            f"{count:,} requests of {len(users):,} users, in {features.stats().disk_bytes / 2**30:.1f} GiB."
        )
        print(f"The index's files take {index_bytes / count:.0f} bytes a request.")
        ask(shared.job.store.path, users)


if __name__ == "__main__":
    main()
