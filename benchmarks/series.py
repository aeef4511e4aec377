"""`python -m benchmarks.series`: loading, size and aggregates of a series table, beside InfluxDB 1.x."""

import argparse
import http.client
import math
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import psutil

import fifokv.sql
from benchmarks.features.contest import run_program
from benchmarks.join import report
from benchmarks.points import START_S, STEP_S, Fleet
from devtools import server
from fifokv.sql.database import Database

_ROUNDS, _SLOW_ROUNDS = 9, 3
_ROW_BY_ROW = "fifokv, GROUP BY"
_WRITERS = 2
_REQUEST_BYTES = 400_000  # about 5,000 lines, as InfluxDB's docs advise
_CONFIG = """
reporting-enabled = false
bind-address = "127.0.0.1:{rpc_port}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
cache-snapshot-write-cold-duration = "2s"
compact-full-write-cold-duration = "4s"
[monitor]
store-enabled = false
[subscriber]
enabled = false
[http]
bind-address = "127.0.0.1:{port}"
log-enabled = false
"""

Rows = list[tuple[Any, ...]]  # of the region, the bucket and the result


class Question(NamedTuple):
    how: str
    width_s: int
    tags: str
    seconds: int
    by_region: bool = False

    def sql(self, in_buckets: bool) -> str:
        region, width_ms = "region" if self.by_region else "''", self.width_s * 1000
        where = f"WHERE {self.tags}time_ms >= {START_S}000 AND time_ms < {START_S + self.seconds}000"
        if in_buckets:
            return f"SELECT {region}, time_ms, usage FROM cpu('{self.width_s}s', '{self.how}') {where}"
        bucket = f"time_ms / {width_ms} * {width_ms}"
        return f"SELECT {region}, {bucket}, {self.how}(usage) FROM cpu {where} GROUP BY 1, 2"

    def influxql(self) -> str:
        return (
            f"SELECT {self.how.replace('avg', 'mean')}(usage) FROM cpu "
            f"WHERE {self.tags}time >= {START_S}s AND time < {START_S + self.seconds}s "
            f"GROUP BY time({self.width_s}s){', region' * self.by_region} fill(none)"
        )


class Influx:
    def __init__(self, folder: Path, port: int, pid: int) -> None:
        self.folder, self._port, self._process = folder, port, psutil.Process(pid)
        self._connection = http.client.HTTPConnection(server.HOST, port)

    @property
    def cpu_s(self) -> float:
        return sum(self._process.cpu_times()[:2])

    def ask(self, text: str) -> Rows:
        path = f"/query?{urlencode({'db': 'bench', 'epoch': 'ms', 'q': text})}"
        [result] = msgspec.json.decode(_post(self._connection, path, b""))["results"]
        groups = result.get("series", ())
        return [
            (group.get("tags", {}).get("region", ""), *row) for group in groups for row in group["values"]
        ]

    def load(self, path: Path) -> None:
        def write(_: int) -> None:
            with closing(http.client.HTTPConnection(server.HOST, self._port)) as connection:
                while True:
                    with turn:
                        body = file.read(_REQUEST_BYTES) + file.readline()
                    if not body:
                        return
                    _post(connection, "/write?db=bench&precision=s", body)

        turn = threading.Lock()
        self.ask("CREATE DATABASE bench")
        with path.open("rb") as file, ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(write, range(_WRITERS)))

    def await_compaction(self) -> None:
        """Until its log is empty, and each shard is one file."""
        deadline = time.monotonic() + 300
        while time.monotonic() < deadline:
            shards = [len(list(shard.glob("*.tsm*"))) for shard in self.folder.glob("data/bench/autogen/*")]
            if set(shards) == {1} and not any(log.stat().st_size for log in self.folder.glob("wal/**/*.wal")):
                return
            time.sleep(0.5)
        sys.exit("InfluxDB did not finish compacting.")


@contextmanager
def influx_in(folder: Path) -> Iterator[Influx]:
    port, rpc_port = server.free_ports(2)
    folder.mkdir()
    (folder / "config").write_text(_CONFIG.format(folder=folder, port=port, rpc_port=rpc_port))
    command = ["influxd", "-config", str(folder / "config")]
    process = server.start(command, folder.with_suffix(".log"), lambda: not server.is_free(port))
    try:
        yield Influx(folder, port, process.pid)
    finally:
        server.stop(process)


def measure(fleet: Fleet, scratch: Path) -> dict[str, dict[str, float]]:
    with (path := scratch / "points.lp").open("w") as file:
        file.writelines(fleet.lines())
    load = partial(
        run_program, scratch, "fifokv", "load", "store", "--table", "cpu", "--format", "line", path
    )
    ours_s, ours_cpu_s = _timed(load)[0], sum(psutil.Process().cpu_times()[2:4])
    with influx_in(scratch / "influx") as influx, fifokv.sql.connect(scratch / "store") as db:
        theirs_s = _timed(partial(influx.load, path))[0]
        influx.await_compaction()
        sizes = [_disk_bytes(folder) / fleet.count for folder in (scratch / "store", influx.folder)]
        figures = {
            "Load, points a second": {"fifokv": fleet.count / ours_s, "InfluxDB": fleet.count / theirs_s},
            "Load, CPU s": {"fifokv": ours_cpu_s, "InfluxDB": influx.cpu_s},
            "Bytes a point": dict(zip(("fifokv", "InfluxDB"), sizes, strict=True)),
        }
        whole_s = math.ceil(fleet.steps * STEP_S / 3600) * 3600
        for name, question in {
            "One host, 12 hours, mean by 5 minutes": Question("avg", 300, "host = 'h7' AND ", 43_200),
            "One region, 1 hour, mean by minute": Question("avg", 60, "region = 'r3' AND ", 3600),
            "One region, all times, mean by hour": Question("avg", 3600, "region = 'r3' AND ", whole_s),
            "All points, maximum by region and hour": Question("max", 3600, "", whole_s, by_region=True),
        }.items():
            figures[f"{name}, ms"] = _race(question, db, influx)
    return figures


def _race(question: Question, db: Database, influx: Influx) -> dict[str, float]:
    contestants: dict[str, Callable[[], Rows]] = {
        "fifokv": lambda: db.execute(question.sql(in_buckets=True)).fetchall(),
        "InfluxDB": lambda: influx.ask(question.influxql()),
    }
    if question.tags:  # Over all the points, it would take longer than the rest together.
        contestants[_ROW_BY_ROW] = lambda: db.execute(question.sql(in_buckets=False)).fetchall()
    expected, times_s = sorted(contestants["InfluxDB"]()), {name: list[float]() for name in contestants}
    for number in range(_ROUNDS):
        if number == _SLOW_ROUNDS:
            contestants.pop(_ROW_BY_ROW, None)
        for name in reversed(contestants) if number % 2 else contestants:
            seconds, rows = _timed(contestants[name])
            pairs = zip(sorted(rows), expected, strict=True)
            if not (expected and all(a[:2] == b[:2] and math.isclose(a[2], b[2]) for a, b in pairs)):
                sys.exit(f"{name} has another answer to: {question.influxql()}")
            times_s[name].append(seconds)
    return {name: 1000 * statistics.median(each) for name, each in times_s.items()}


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def _post(connection: http.client.HTTPConnection, path: str, body: bytes) -> bytes:
    connection.request("POST", path, body)
    reply = connection.getresponse()
    data = reply.read()
    if reply.status >= 300:
        sys.exit(f"InfluxDB answered {reply.status}: {data[:500]!r}")
    return data


def _disk_bytes(folder: Path) -> int:
    """As `du` counts, so the holes in InfluxDB's preallocated files cost it nothing."""
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.series", description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000)
    parser.add_argument(
        "--full-precision", action="store_true", help="do not round the gauge to two decimals"
    )
    options = parser.parse_args()
    if not shutil.which("influxd"):
        sys.exit("influxd is not on the PATH. On Debian, run: apt-get install influxdb")
    if shutil.disk_usage(tempfile.gettempdir()).free < 200 * options.points:
        sys.exit(f"{tempfile.gettempdir()} needs 200 bytes free a point. Set TMPDIR to a folder with more.")
    fleet = Fleet(1000, max(options.points // 1000, 1), None if options.full_precision else 2)
    with tempfile.TemporaryDirectory(prefix="fifokv-bench-") as scratch:
        figures = measure(fleet, Path(scratch))
    for name, row in figures.items():
        print(f"{name:<45}", *(f"{who}: {figure:<12,.2f}" for who, figure in row.items()))
    report.save(path := report.results_path("series"), {"points": fleet.count, "figures": figures})
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
