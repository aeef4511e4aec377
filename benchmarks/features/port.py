"""`fifokv serve` beside Redis with its append-only file on, both driven by redis-benchmark."""

import random
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from benchmarks.features.contest import Contest, Contestant, expect
from benchmarks.join.measure import cpu_seconds
from devtools import server
from devtools.server import HOST

Command = Callable[[Path, int], Sequence[object]]

# Both sync each second, so a kill loses nothing and a power cut a second. Rewrites and snapshots, which
# Redis needs in the long run, would only slow it here.
_REDIS = shlex.split("--appendonly yes --appendfsync everysec --auto-aof-rewrite-percentage 0 --save ''")
_KEYSPACE = 2**31 - 1
_SAMPLES = 100


class Load(NamedTuple):
    command: str
    value_bytes: int
    requests: int
    clients: int
    pipeline: int


_LOADS = {
    "Redis port, SET 64 KiB": Load("set", 2**16, 3200, 50, 1),
    "Redis port, SET 64 KiB, pipelined": Load("set", 2**16, 3200, 4, 16),
    "Redis port, SET 1 KiB, pipelined": Load("set", 2**10, 16_000, 4, 64),
    "Redis port, GET 64 KiB": Load("get", 2**16, 800, 50, 1),
    "Redis port, GET 64 KiB, pipelined": Load("get", 2**16, 800, 4, 16),
}


def missing_tools() -> str | None:
    missing = [tool for tool in ("redis-server", "redis-benchmark") if not shutil.which(tool)]
    return f"{' and '.join(missing)} not found on PATH" if missing else None


def fifokv_command(folder: Path, port: int) -> Sequence[object]:
    program = Path(sys.executable).with_name("fifokv")
    return [program, "serve", folder / "store", "--port", port, "--ttl", "1d"]


def _redis_command(folder: Path, port: int) -> Sequence[object]:
    return ["redis-server", "--bind", HOST, "--port", port, "--dir", folder, *_REDIS]


class Server:
    def __init__(self, command: Command, folder: Path) -> None:
        [self.port] = server.free_ports(1)
        self.client = redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 0))
        words = list(map(str, command(folder, self.port)))
        self._process = server.start(words, folder / "server.log", self._answers)

    def usage(self) -> tuple[float, int]:
        """Its CPU seconds, and the most memory that it has held."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak_kib = int(status.split("VmHWM:")[1].split()[0])
        return cpu_seconds(psutil.Process(self._process.pid)), peak_kib * 1024

    def read_bytes(self) -> int:
        """From the disk itself, not from the page cache."""
        return psutil.Process(self._process.pid).io_counters().read_bytes

    def close(self) -> None:
        self.client.close()
        server.kill(self._process)

    def _answers(self) -> bool:
        with suppress(redis.ConnectionError):
            return not server.is_free(self.port) and bool(self.client.ping())
        return False


def port(scale: int, folder: Path) -> Iterator[Contest]:
    with ExitStack() as cleanup:
        for name, load in _LOADS.items():
            load = load._replace(requests=load.requests * scale)
            ours, theirs = (
                _contestant(command, load, cleanup) for command in (fifokv_command, _redis_command)
            )
            yield Contest(load.requests, "Redis, append-only file on", theirs, {name: ours})


def _contestant(command: Command, load: Load, cleanup: ExitStack) -> Contestant:
    servers: list[Server] = []
    is_read = load.command == "get"

    def prepare(folder: Path) -> None:
        servers.append(cleanup.enter_context(closing(Server(command, folder))))
        value = random.Random(1).randbytes(load.value_bytes)
        for first in range(0, load.requests if is_read else 0, 100):
            servers[-1].client.mset({b"key:%012d" % number: value for number in range(first, first + 100)})

    def run(folder: Path) -> int:
        flags = {
            "h": HOST,
            "p": servers[-1].port,
            "t": load.command,
            "d": load.value_bytes,
            "n": load.requests,
        }
        flags |= {"c": load.clients, "P": load.pipeline, "r": load.requests if is_read else _KEYSPACE}
        words = [word for flag, value in flags.items() for word in (f"-{flag}", str(value))]
        return subprocess.run(["redis-benchmark", "-q", *words], capture_output=True).returncode

    def check(folder: Path, status: int) -> None:
        with closing(servers.pop()) as running:
            client = running.client
            expect("redis-benchmark's exit status", status, 0)
            stats = client.info("stats")
            expect(
                "hits and misses",
                (stats["keyspace_hits"], stats["keyspace_misses"]),
                (load.requests * is_read, 0),
            )
            keys = list(client.scan_iter(count=10_000))
            # Random keys can repeat, about one in 25,000.
            expect("the share of the keys that is there", round(len(keys) / load.requests, 2), 1)
            values = set(client.mget(random.Random(2).sample(keys, _SAMPLES)))
            expect("the distinct values' sizes", [len(value or b"") for value in values], [load.value_bytes])

    return Contestant(run, check, prepare, lambda: servers[-1].usage())


SUITES = {"port": port}
