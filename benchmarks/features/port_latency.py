"""`python -m benchmarks.features.port_latency`: 1,000 cold GETs of 64 KiB a second, while writes go on.

Beside them, at the same time and rate, a bare server answers each request with one direct read of the same
files. What it suffers is the machine's own noise: the disk, loopback and the scheduler.
"""

import argparse
import mmap
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import hiredis

from benchmarks.features.port import Server, fifokv_command
from benchmarks.join import report
from benchmarks.store.data import GIB, KIB, MIB, Records
from devtools.server import HOST

_VALUE_BYTES = 2**16
_READS_PER_S = 1000
_HEADER = b"$%d\r\n" % _VALUE_BYTES
_REPLY_BYTES = len(_HEADER) + _VALUE_BYTES + 2
_PAGE = 4096


def _connect(port: int) -> socket.socket:
    sock = socket.create_connection((HOST, port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _paced(per_s: float, seconds: float, step: Callable[[int], None]) -> float:
    """Calls `step` on a schedule, at once where it is late. Returns the rate that it reached."""
    started, count = time.perf_counter(), int(per_s * seconds)
    for number in range(count):
        time.sleep(max(0, started + number / per_s - time.perf_counter()))
        step(number)
    return count / (time.perf_counter() - started)


def write(port: int, first: int, per_s: float, seconds: float, batch: int = 1) -> float:
    records = Records(_VALUE_BYTES)
    with _connect(port) as sock:

        def step(turn: int) -> None:
            for number in range(first + turn * batch, first + (turn + 1) * batch):
                sock.sendall(hiredis.pack_command((b"SET", records.key(number), records.value(number))))  # type: ignore[arg-type]
            if (replies := sock.recv(5 * batch, socket.MSG_WAITALL)) != b"+OK\r\n" * batch:
                raise SystemExit(f"A write was answered with {replies!r}.")

        return _paced(per_s / batch, seconds, step) * batch


def read(port: int, count: int, seconds: float, is_checked: bool) -> dict[str, float]:
    records, dice, reply = Records(_VALUE_BYTES), random.Random(port), bytearray(_REPLY_BYTES)
    times_ms: list[float] = []
    with _connect(port) as sock:

        def step(_: int) -> None:
            request = b"*2\r\n$3\r\nGET\r\n$16\r\n%b\r\n" % records.key(number := dice.randrange(count))
            started = time.perf_counter()
            sock.sendall(request)
            sock.recv_into(reply, _REPLY_BYTES, socket.MSG_WAITALL)
            times_ms.append((time.perf_counter() - started) * 1e3)
            if is_checked and not reply.startswith(records.value(number), len(_HEADER)):
                raise SystemExit(f"Record {number} was read wrongly.")

        rate = _paced(_READS_PER_S, seconds, step)
    # A client that sent on time, whatever the replies did, would also wait behind each slow read.
    queued_ms = list(accumulate(times_ms, lambda before, ms: max(before - 1000 / _READS_PER_S, 0) + ms))
    queued = {f"{name}, queued": share for name, share in _slow_shares(queued_ms).items()}
    times_ms.sort()
    figures = {f"p{share} ms": times_ms[int(len(times_ms) * share / 100)] for share in (50, 99, 99.9, 99.99)}
    return {"reads/s": rate, **figures, "max ms": times_ms[-1], **_slow_shares(times_ms), **queued}


def _slow_shares(times_ms: list[float]) -> dict[str, float]:
    return {
        f"% over {limit} ms": 100 * sum(ms > limit for ms in times_ms) / len(times_ms) for limit in (2, 10)
    }


def serve_bare(listening: socket.socket, files: list[Path]) -> float:
    """Returns its CPU seconds."""
    cpu_s = time.process_time()
    opened = [(os.open(file, os.O_RDONLY | os.O_DIRECT), file.stat().st_size) for file in files]
    dice, memory = random.Random(1), memoryview(mmap.mmap(-1, _VALUE_BYTES + _PAGE))
    with listening.accept()[0] as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while sock.recv(_PAGE):
            descriptor, size = dice.choice(opened)
            os.preadv(descriptor, [memory], dice.randrange((size - len(memory)) // _PAGE) * _PAGE)
            sock.sendall(memory[:_REPLY_BYTES])
    return time.process_time() - cpu_s


def measure(folder: Path, count: int, seconds: float, write_rates: list[int]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    with (
        closing(Server(fifokv_command, folder)) as node,
        socket.create_server((HOST, 0)) as bare,
        ProcessPoolExecutor(4) as pool,
    ):
        write(node.port, 0, count, 1, batch=16)
        files = sorted((folder / "store" / "data").iterdir())[:-1]  # The last is not full.
        written = count
        for mib_per_s in write_rates:
            per_s = mib_per_s * MIB // _VALUE_BYTES
            span_s = seconds if per_s else seconds / 5
            cpu_s, read_bytes = node.usage()[0], node.read_bytes()
            writer = pool.submit(write, node.port, written, per_s, span_s) if per_s else None
            bare_server = pool.submit(serve_bare, bare, files)
            noise = pool.submit(read, bare.getsockname()[1], count, span_s, False)
            ours = pool.submit(read, node.port, count, span_s, True).result()
            core = 100 * (node.usage()[0] - cpu_s) / span_s
            load = {"writes MiB/s": writer.result() * _VALUE_BYTES / MIB if writer else 0}
            costs = {
                "% of a core": core,
                "peak memory, MiB": node.usage()[1] / MIB,
                "disk KiB a read": (node.read_bytes() - read_bytes) / KIB / (span_s * _READS_PER_S),
            }
            rows.append({"server": "fifokv", **load, **ours, **costs})
            rows.append(
                {
                    "server": "bare",
                    **load,
                    **noise.result(),
                    "% of a core": 100 * bare_server.result() / span_s,
                }
            )
            written += int(per_s * span_s)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.port_latency", description=__doc__)
    parser.add_argument("--gib", type=int, default=4, help="the data that is read from")
    parser.add_argument(
        "--seconds", type=float, default=100, help="for each rate; a fifth of it with no writes"
    )
    parser.add_argument("--write-mib-per-s", type=int, nargs="+", default=[0, 64], metavar="RATE")
    options = parser.parse_args()
    needed = (options.gib + 1) * GIB + sum(options.write_mib_per_s) * MIB * options.seconds * 1.1
    if shutil.disk_usage(tempfile.gettempdir()).free < needed:
        sys.exit(
            f"{tempfile.gettempdir()} has under {needed / GIB:.0f} GiB free. Set TMPDIR to a larger disk."
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up, as on Ctrl-C.
    with tempfile.TemporaryDirectory(prefix="fifojoin-bench-") as folder:
        rows = measure(
            Path(folder), options.gib * GIB // _VALUE_BYTES, options.seconds, options.write_mib_per_s
        )
    for name in rows[0]:
        cells = (f"{cell:,.3f}" if isinstance(cell := row.get(name, ""), float) else cell for row in rows)
        print(f"{name:22}" + "".join(f"{cell:>11}" for cell in cells))
    report.save(path := report.results_path("port-latency"), {"rows": rows})
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
