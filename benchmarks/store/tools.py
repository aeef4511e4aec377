"""The outside yardsticks: fio for what the disk can do, and db_bench for RocksDB without Python."""

import json
import re
import resource
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.store.data import GIB, KIB, MIB
from benchmarks.store.gets import Figures, tail
from benchmarks.store.stores import CACHE_BYTES, WRITE_BUFFER_BYTES, Setup

GETS_PER_S = 1000
PRELOADED_BYTES = 2 * GIB
_BESIDE_BYTES = 256 * MIB
_DB_BENCH_STYLES = {
    "leveled": ["--level_compaction_dynamic_level_bytes", "--block_size=16384"],
    "fifo": [
        "--compaction_style=2",
        "--fifo_compaction_max_table_files_size_mb=4000000",
        "--fifo_compaction_allow_compaction=false",
        "--block_size=16384",
    ],
    "blobdb": ["--level_compaction_dynamic_level_bytes", "--enable_blob_files", "--min_blob_size=0"],
}


def fio_write(path: Path, setup: Setup, total_bytes: int) -> Figures:
    """Sequential direct writes, and then random direct reads of one value's size."""
    [written] = _fio(path, *_fill(total_bytes))
    cpu = (written["usr_cpu"] + written["sys_cpu"]) / 100 * written["job_runtime"] / 1e3
    [read] = _fio(path, *_random_reads(setup, total_bytes), "--number_ios=3000")
    percentiles = read["read"]["clat_ns"]["percentile"]
    return {
        "MiB/s": written["write"]["bw_bytes"] / MIB,
        "CPU s/GiB": cpu / (total_bytes / GIB),
        "get p50 µs": percentiles["50.000000"] / 1e3,
        "get p99 µs": percentiles["99.000000"] / 1e3,
    }


def fio_latency(path: Path, setup: Setup, seconds: float, write_mib_per_s: int) -> Figures:
    _fio(path, *_fill(PRELOADED_BYTES))
    reads = _paced_reads(setup, PRELOADED_BYTES, seconds)
    size = int(seconds * write_mib_per_s)
    writes = ["--name=write", "--filename=new", "--rw=write", "--bs=1M", f"--size={size}M", "--fdatasync=256"]
    _, written = _fio(path, *reads, *writes, f"--rate={write_mib_per_s}m")
    return {"MiB/s": written["write"]["bw_bytes"] / MIB, **tail("get", _logged_us(path))}


@contextmanager
def fio_beside(path: Path, setup: Setup, seconds: float) -> Iterator[Figures]:
    """Read 1,000 times a second during the block. The figures are filled in as it ends."""
    figures: Figures = {}
    if not shutil.which("fio"):
        yield figures
        return
    _fio(path, *_fill(_BESIDE_BYTES))
    with ThreadPoolExecutor(1) as pool:
        reads = pool.submit(_fio, path, *_paced_reads(setup, _BESIDE_BYTES, seconds))
        time.sleep(0.3)  # About what it takes to start.
        yield figures
        reads.result()
    figures |= tail("plain", _logged_us(path))


def db_bench(style: str, path: Path, setup: Setup, total_bytes: int) -> Figures:
    count = total_bytes // setup.value_bytes
    cpu, start = _children_cpu_s(), time.perf_counter()
    output = _run(
        path,
        "db_bench",
        "--benchmarks=filluniquerandom,flush,readrandom",
        "--db=.",
        f"--num={count}",
        "--reads=100",
        "--key_size=16",
        f"--value_size={setup.value_bytes}",
        f"--batch_size={max(1, min(MIB // setup.value_bytes, KIB))}",
        "--compression_type=none",
        "--compression_ratio=1",
        "--bloom_bits=10",
        f"--cache_size={CACHE_BYTES}",
        f"--write_buffer_size={WRITE_BUFFER_BYTES}",
        "--max_write_buffer_number=2",
        "--max_background_jobs=4",
        "--use_direct_io_for_flush_and_compaction",
        "--seed=1",
        *_DB_BENCH_STYLES[style],
    )
    seconds = time.perf_counter() - start
    if not re.search(r"\((\d+) of \1 found\)", output):
        raise SystemExit(f"db_bench did not find what it wrote:\n{output}")
    return {
        "MiB/s": total_bytes / MIB / seconds,
        "CPU s/GiB": (_children_cpu_s() - cpu) / (total_bytes / GIB),
    }


def _fill(size: int) -> list[str]:
    # On the reference machine, deeper queues and smaller blocks were no faster.
    tuning = ["--ioengine=libaio", "--iodepth=2", "--bs=4M"]
    return ["--name=fill", "--filename=file", "--rw=write", f"--size={size}", "--end_fsync=1", *tuning]


def _random_reads(setup: Setup, size: int) -> list[str]:
    block = max(setup.value_bytes, 4 * KIB)
    return ["--name=read", "--filename=file", "--rw=randread", f"--bs={block}", f"--size={size}"]


def _paced_reads(setup: Setup, size: int, seconds: float) -> list[str]:
    timed = ["--time_based", f"--runtime={seconds}"]
    return [*timed, *_random_reads(setup, size), f"--rate_iops={GETS_PER_S}", "--write_lat_log=reads"]


def _logged_us(path: Path) -> list[float]:
    return [int(line.split(",")[1]) / 1e3 for line in (path / "reads_lat.1.log").read_text().splitlines()]


def _fio(path: Path, *arguments: str) -> list[dict[str, Any]]:
    return list(json.loads(_run(path, "fio", "--output-format=json", "--direct=1", *arguments))["jobs"])


def _run(path: Path, *command: str) -> str:
    path.mkdir(exist_ok=True)
    return subprocess.run(command, cwd=path, check=True, capture_output=True, text=True).stdout


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
