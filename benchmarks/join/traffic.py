"""Sends a workload in real time, from a process of its own."""

import heapq
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from benchmarks.join.workload import Workload


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _send(workload: Workload, address: str, report: Connection) -> None:
    log = workload.log(address, linger_ms=5)
    clicks = workload.clicks_in_order()
    workload.start_ms = now_ms() + 1500  # Time for the producer to connect.
    report.send(workload.start_ms)
    most_lag_ms = 0
    for message in heapq.merge(workload.features(), workload.actions(clicks)):
        lag_ms = now_ms() - message[0]
        if lag_ms < 0:
            time.sleep(-lag_ms / 1000)
        most_lag_ms = max(most_lag_ms, lag_ms)
        log.send(message)
    log.flush()
    report.send(most_lag_ms)


@contextmanager
def traffic(workload: Workload, address: str) -> Iterator[Connection]:
    """Moves the workload's start to now. At its end, the connection tells how far the sender fell behind.

    Records carry the time at which they were due, so a slow sender cannot hide a delay.
    """
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe(duplex=False)
    sender = spawn.Process(target=_send, args=(workload, address, theirs))
    sender.start()
    theirs.close()
    try:
        workload.start_ms = ours.recv()
        yield ours
    finally:
        sender.kill()
        sender.join()
