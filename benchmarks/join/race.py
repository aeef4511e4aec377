"""Runs the contestants in turn on each cell, against one broker."""

import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.join.arena import Arena, scratch_folder
from benchmarks.join.cells import Cell
from benchmarks.join.contestants import PEERS, Contestant
from benchmarks.join.measure import TIMEOUT_S, Failed
from benchmarks.join.workload import GIB, MIB, Workload, new_name
from devtools.kafka import Broker

__all__ = ["new_broker", "race", "require_disk", "scratch_folder"]

_FIRST_WARM_UP_BYTES, _LATER_WARM_UP_BYTES = GIB, 256 * MIB
_BROKER_WARM_UP_S = 4


def new_broker(properties: Mapping[str, object] | None = None) -> Broker:
    defaults = {
        # Workers that start together get their partitions together, before the clock starts.
        "group.initial.rebalance.delay.ms": 1000,
        "log.segment.delete.delay.ms": 0,
        "log.initial.task.delay.ms": 0,
        "socket.send.buffer.bytes": -1,  # The system's own sizing beats Kafka's 100 KiB.
        "socket.receive.buffer.bytes": -1,
    }
    return Broker(properties={**defaults, **(properties or {})}, jvm_options=["-XX:+UseParallelGC"])


def require_disk(needed_bytes: float) -> None:
    folder = tempfile.gettempdir()
    free = shutil.disk_usage(folder).free
    if free < needed_bytes:
        raise Failed(
            f"This needs {needed_bytes / GIB:.0f} GiB of disk, and {folder} has {free / GIB:.0f} GiB free. "
            "Make room, ask for less data, or point TMPDIR at another disk."
        )


def race(
    cells: Sequence[Cell],
    contestants: Sequence[Contestant],
    rounds: int,
    limit_s: float = TIMEOUT_S,
    budget_s: float = math.inf,
) -> Iterator[dict[str, Any]]:
    """Yields each cell's trials as soon as they are done. A trial that takes more than `limit_s` fails.

    A cell after the first starts no further round once it has had its share of `budget_s`.
    """
    end_s, left = time.monotonic() + budget_s, len(cells)
    # The topics and the output; a peer adds its state, and a checkpoint or a changelog.
    copies = 4.5 if any(contestant.name in PEERS for contestant in contestants) else 2.5
    require_disk(copies * max(cell.shape.total_bytes for cell in cells))
    for contestant in contestants:
        contestant.program()
    with new_broker() as broker, closing(Arena(broker, limit_s)) as arena:
        for place, (shape, alike) in enumerate(groupby(cells, lambda cell: cell.shape)):
            arena.delete_topics(keep=())
            workload = Workload(shape, "timed")
            workload.load(broker)
            if place == 0:
                _warm_up_broker(broker, workload)
                # Untimed: on a virtual disk, the first write to a block is by far the slowest.
                arena.trial(Contestant("bare"), Cell(shape), workload, check=False)
            for cell in alike:
                _warm_up_peers(broker, arena, cell, contestants)
                now_s = time.monotonic()
                until_s = math.inf if left == len(cells) else now_s + (end_s - now_s) / left
                trials = _rounds(arena, cell, workload, contestants, rounds, until_s)
                left -= 1
                size = {"records": workload.count, "bytes": workload.bytes}
                yield {"title": str(cell), **asdict(cell), **size, "trials": trials}


def _rounds(
    arena: Arena,
    cell: Cell,
    workload: Workload,
    contestants: Sequence[Contestant],
    rounds: int,
    until_s: float,
) -> list[dict[str, Any]]:
    trials: list[dict[str, Any]] = []
    for turn in range(rounds):
        if turn and time.monotonic() > until_s:
            break
        first = turn % len(contestants)
        for contestant in [*contestants[first:], *contestants[:first]]:
            if _is_due(contestant, cell, trials):
                started_s = time.monotonic()
                trials.append(arena.trial(contestant, cell, workload))
                print(
                    f"{_progress(trials[-1], workload)} ({time.monotonic() - started_s:.0f} s in all)",
                    flush=True,
                )
    return trials


def _is_due(contestant: Contestant, cell: Cell, trials: Sequence[dict[str, Any]]) -> bool:
    """Whether another round of this contestant is worth its time."""
    own = [trial for trial in trials if trial["contestant"] == contestant.spec]
    if any("error" in trial for trial in own) or (cell.is_alone and contestant.name != "fifojoin"):
        return False
    if contestant.name == "bare":  # It is the limit of on_action alone, as it writes no examples.
        return cell.job == "on_action" or not cell.keep_up
    ours = [
        trial["seconds"] for trial in trials if trial["contestant"] == "fifojoin" and "error" not in trial
    ]
    return not (contestant.name in PEERS and own and ours) or ours[0] / own[0]["seconds"] >= cell.keep_up


def _progress(trial: dict[str, Any], workload: Workload) -> str:
    if "error" in trial:
        return f"  {trial['contestant']} FAILED: {trial['error']}"
    seconds = trial["seconds"]
    return f"  {trial['contestant']}: {workload.bytes / MIB / seconds:,.0f} MiB/s in {seconds:.1f} s"


def _warm_up_peers(broker: Broker, arena: Arena, cell: Cell, contestants: Sequence[Contestant]) -> None:
    """A JVM compiles as it goes, so it joins each kind of record once before that is timed."""
    shape = cell.shape
    cold = [c for c in contestants if c.is_resident and shape.kind not in arena.practised.get(c, ())]
    if not cold:
        return
    most = _LATER_WARM_UP_BYTES if all(c in arena.practised for c in cold) else _FIRST_WARM_UP_BYTES
    size = min(most, shape.total_bytes // 2)
    warm_up = Workload(
        replace(shape, total_bytes=size, state_bytes=size // 3, seed=shape.seed + 1), "warm-up"
    )
    warm_up.load(broker)
    for contestant in cold:
        arena.trial(contestant, cell, warm_up, check=False)
    arena.delete_topics(keep=("timed-",))


def _warm_up_broker(broker: Broker, workload: Workload) -> None:
    """Many small fetches, so that the first contestant does not pay for compiling the broker's code."""
    small_fetches = {"max.partition.fetch.bytes": 1, "fetch.wait.max.ms": 0, "fetch.queue.backoff.ms": 0}
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": new_name(), **small_fetches})
    deadline = time.monotonic() + _BROKER_WARM_UP_S
    while time.monotonic() < deadline:
        consumer.assign([TopicPartition(workload.features_topic, 0, OFFSET_BEGINNING)])
        while consumer.consume(100, 0.2) and time.monotonic() < deadline:
            pass
    consumer.close()
