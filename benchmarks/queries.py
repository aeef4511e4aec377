"""`python -m benchmarks.queries [GIB]`: SQL on a job's store, while its worker has it open.

The worker's own partitions fill the store with JSON records of 64 KiB, in this process and without Kafka.
"""

import argparse
import base64
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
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
from pipeline.records import formats_for
from pipeline.worker.local import LocalStore
from pipeline.worker.partition import Partition, Shared

_RECORD_BYTES = 64 * 1024
_PARTITIONS = 4
_BATCH = 64
_REQUESTS_PER_USER = 32
_START_MS = 1_735_689_600_000
_JOB = """
name = "queries"
features.fields = {user_id = "string", blob = "string"}
join = {window = "1d", emit = "on_action"}
labels.click = {}
store.index = ["user_id"]
"""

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


def main() -> None:
    options = argparse.ArgumentParser(prog="python -m benchmarks.queries", description=__doc__)
    options.add_argument("gib", type=float, nargs="?", default=20.0, help="the store's size; default: 20")
    size_bytes = options.parse_args().gib * 2**30
    if shutil.disk_usage(tempfile.gettempdir()).free < size_bytes + 2**31:
        sys.exit(f"{tempfile.gettempdir()} has too little room. Set TMPDIR to a folder with more.")
    count = max(1, round(size_bytes / _RECORD_BYTES / _BATCH)) * _BATCH
    with tempfile.TemporaryDirectory(prefix="fifojoin-bench-") as folder, ThreadPoolExecutor(1) as executor:
        job = parse_job(_JOB, folder, kafka=False)
        with closing(LocalStore(job, job.store.path / "worker-0")) as store:
            users = fill(Shared(job, formats_for(job), store, executor, lambda *_: {}), count)
            index_bytes = sum(
                store.features.table(f"{n}.index").stats().disk_bytes for n in range(_PARTITIONS)
            )
            size_gib = store.features.stats().disk_bytes / 2**30
            print(f"{count:,} requests of {len(users):,} users, in {size_gib:.1f} GiB.")
            print(f"The index's files take {index_bytes / count:.0f} bytes a request.")
            ask(job.store.path, users)


if __name__ == "__main__":
    main()
