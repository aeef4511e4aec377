"""Times a contestant from outside, so that all are treated alike and none reports on itself.

The clock starts, after any warm-up, once the broker has served the first 64 MiB, or a 16th of a
small log. That leaves out start-up, whatever it reads.
The clock stops when the last output file gets its final name, which every
contestant gives it only once it is durable. CPU counts from the same start until the contestant is
done. Both are then scaled up from the share of the log that was timed to all of it.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.join.workload import MIB

TIMEOUT_S = 900
_UNTIMED_BYTES = 64 * MIB


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_s: float
    broker_cpu_s: float
    peak_rss_bytes: int  # of all processes together
    largest_process_rss_bytes: int


def cpu_seconds(process: psutil.Process) -> float:
    """With that of the children that it has waited for."""
    return sum(process.cpu_times()[:4])


class Running:
    """A program with all the processes that it starts."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process = process
        self._log = log
        self._family = [psutil.Process(process.pid)]
        self._family_read_at = 0.0

    def each(self, read: Callable[[psutil.Process], float]) -> list[float]:
        readings = []
        with suppress(psutil.NoSuchProcess):
            if time.monotonic() > self._family_read_at + 0.5:  # Listing children costs milliseconds.
                self._family[1:] = self._family[0].children(recursive=True)
                self._family_read_at = time.monotonic()
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                readings.append(read(process))
        return readings

    def has_ended(self) -> bool:
        """Leaves an ended process unreaped, so that its CPU time can still be read."""
        return os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def require_alive(self) -> None:
        if self.has_ended():
            raise self.failure("ended early")

    def tell(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The next wait reports that it has ended.
            self._process.stdin.write(f"{line}\n".encode())

    def wait_until_idle(self) -> None:
        """A JVM goes on compiling and tidying for a while, which must not slow the next contestant."""
        readings = [0.0]

        def is_idle() -> bool:
            readings.append(sum(self.each(cpu_seconds)))
            return readings[-1] - readings[-2] < 0.025

        self.wait_until(is_idle, 0.2)

    def wait_until(self, condition: Callable[[], bool], pause_s: float, limit_s: float = TIMEOUT_S) -> None:
        deadline = time.monotonic() + limit_s
        while True:
            ended = self.has_ended()
            if condition():
                return
            if ended or time.monotonic() > deadline:
                raise self.failure("ended early" if ended else f"took more than {limit_s:g} s")
            time.sleep(pause_s)

    def stop(self) -> None:
        self._process.terminate()
        self.finish()

    def finish(self) -> None:
        if status := self._process.wait():
            raise self.failure(f"exited with {status}")

    def failure(self, what: str) -> Failed:
        return Failed(f"{what}. Its log ends:\n{self._log.read_text(errors='replace')[-4000:]}")


@contextmanager
def launch(command: Sequence[str], folder: Path) -> Iterator[Running]:
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield Running(process, log)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def measure(
    running: Running,
    broker_pid: int,
    log_bytes: int,
    outputs: Callable[[], list[Path]],
    is_done: Callable[[], bool],
    limit_s: float,
) -> Cost:
    broker = psutil.Process(broker_pid)
    untimed = min(_UNTIMED_BYTES, log_bytes // 16)
    scale = log_bytes / (log_bytes - untimed)
    served_before = broker.io_counters().write_chars
    running.wait_until(lambda: broker.io_counters().write_chars > served_before + untimed, 0.002, limit_s)
    started = time.time()
    cpu_before, broker_cpu_before = sum(running.each(cpu_seconds)), cpu_seconds(broker)
    samples: list[list[float]] = []

    def sample() -> bool:
        samples.append(running.each(lambda process: process.memory_info().rss))
        return is_done()

    running.wait_until(sample, 0.05, limit_s)
    cpu, broker_cpu = sum(running.each(cpu_seconds)), cpu_seconds(broker)
    if running.has_ended():
        running.finish()
    files = outputs()
    if not files:
        raise running.failure("wrote no output")
    return Cost(
        seconds=(max(path.stat().st_ctime for path in files) - started) * scale,
        cpu_s=(cpu - cpu_before) * scale,
        broker_cpu_s=(broker_cpu - broker_cpu_before) * scale,
        peak_rss_bytes=int(max(map(sum, samples))),
        largest_process_rss_bytes=int(max(max(sizes, default=0) for sizes in samples)),
    )
