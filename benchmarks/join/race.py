"""Runs the contestants in turn on each cell, against one broker."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks.join.cells import Cell
from benchmarks.join.check import WrongOutput, check_copy, check_examples, read_examples
from benchmarks.join.contestants import Contestant, Trial
from benchmarks.join.measure import Failed, launch, measure
from benchmarks.join.workload import GIB, JOBS, MIB, Shape, Workload, new_name
from devtools.kafka import Broker

_MOST_WARM_UP_BYTES = GIB
_BROKER_WARM_UP_S = 6


def new_broker(properties: Mapping[str, object] | None = None) -> Broker:
    defaults = {
        # Workers that start together get their partitions together, before the clock starts.
        "group.initial.rebalance.delay.ms": 2000,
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


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fifojoin-bench-") as folder:
        yield Path(folder)


def race(cells: Sequence[Cell], contestants: Sequence[Contestant], rounds: int) -> Iterator[dict[str, Any]]:
    """Yields each cell's trials as soon as they are done."""
    # The topics and the output; a peer adds its state, and a checkpoint or a changelog.
    copies = 4.5 if any(contestant.name not in ("bare", "fifojoin") for contestant in contestants) else 2.5
    require_disk(copies * max(cell.shape.total_bytes for cell in cells))
    for contestant in contestants:
        contestant.program()
    with new_broker() as broker:
        for shape, alike in groupby(cells, lambda cell: cell.shape):
            _delete_topics(broker, keep=())
            workload = Workload(shape, "timed")
            workload.load(broker)
            warm_up = _load_warm_up(broker, shape) if any(c.warms_up for c in contestants) else None
            _warm_up_broker(broker, workload)
            # Untimed: on a virtual disk, the first write to a block is by far the slowest.
            _trial(broker, Contestant("bare"), Cell(shape), workload, None)
            for cell in alike:
                trials = []
                for turn in range(rounds):
                    first = turn % len(contestants)
                    for contestant in [*contestants[first:], *contestants[:first]]:
                        trials.append(_trial(broker, contestant, cell, workload, warm_up))
                        print(_progress(trials[-1], workload), flush=True)
                size = {"records": workload.count, "bytes": workload.bytes}
                yield {"title": str(cell), **asdict(cell), **size, "trials": trials}


def _progress(trial: dict[str, Any], workload: Workload) -> str:
    if "error" in trial:
        return f"  {trial['contestant']} FAILED: {trial['error']}"
    seconds = trial["seconds"]
    return f"  {trial['contestant']}: {workload.bytes / MIB / seconds:,.0f} MiB/s in {seconds:.1f} s"


def _load_warm_up(broker: Broker, shape: Shape) -> Workload:
    size = min(_MOST_WARM_UP_BYTES, shape.total_bytes // 2)
    warm_up = Workload(
        replace(shape, total_bytes=size, state_bytes=size // 3, seed=shape.seed + 1), "warm-up"
    )
    warm_up.load(broker)
    return warm_up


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


def _trial(
    broker: Broker, contestant: Contestant, cell: Cell, workload: Workload, warm_up: Workload | None
) -> dict[str, Any]:
    job = JOBS[cell.job]
    result: dict[str, Any] = {"contestant": contestant.spec}
    with scratch_folder() as folder:
        command = contestant.command(Trial(broker.address, workload, warm_up, job, cell.workers, folder))
        folders = (f"{workload.features_topic}-{n}" for n in range(workload.shape.partitions))
        segments = [path for name in folders for path in (broker.data_folder / name).glob("*.log")]
        log_bytes = sum(segment.stat().st_size for segment in segments)
        _settle(segments)
        try:
            with launch(command, folder) as running:
                if contestant.warms_up:
                    running.wait_until((folder / "warm").exists, 0.005)
                cost = measure(running, broker.pid, log_bytes, lambda: contestant.outputs(folder))
            files = contestant.outputs(folder)
            bare = contestant.name == "bare"
            written = (
                check_copy(files, workload) if bare else check_examples(read_examples(files), workload, job)
            )
            result |= {**asdict(cost), "written": written}
        except (Failed, WrongOutput) as error:
            result["error"] = str(error)
    _delete_topics(broker, keep=("timed-", "warm-up-"))
    return result


def _settle(segments: Sequence[Path]) -> None:
    """Leaves nothing to write back, and the features in the page cache, whoever ran before."""
    os.sync()
    with Path(os.devnull).open("wb") as nowhere:
        for path in segments:
            with path.open("rb") as segment:
                while os.sendfile(nowhere.fileno(), segment.fileno(), None, GIB):
                    pass


def _delete_topics(broker: Broker, keep: tuple[str, ...]) -> None:
    for topic in AdminClient({"bootstrap.servers": broker.address}).list_topics(timeout=60).topics:
        if not topic.startswith(("__", *keep)):
            broker.delete_topic(topic)
