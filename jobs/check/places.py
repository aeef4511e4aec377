"""The job's output and its store: whether it may use them, and whether they have room."""

import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from rich.filesize import decimal

from jobs.backfill.publication import Publication
from jobs.check.findings import Finding
from jobs.check.survey import Survey
from jobs.sampling.sources import FileSource, is_table
from jobs.sampling.wording import counted, duration
from pipeline.errors import Failure
from pipeline.follow.output import output_name
from pipeline.job import Job
from pipeline.model import SIDES, Action, Side
from pipeline.output.bucket import open_bucket
from pipeline.output.commit_log import CommitLog
from pipeline.output.destination import open_destination
from pipeline.output.entry import Inputs
from pipeline.output.files import FileDestination

# Files go only whole, and each record has a header and an entry in the index.
_SLACK = 1.25
_RECORD_OVERHEAD_BYTES = 100


def output(job: Job, inputs: Inputs | None) -> Finding:
    """`inputs` is None for a backfill."""
    try:
        if job.output.path and "://" not in job.output.path:
            _require_writable(Path(job.output.path), "output")
        return _for_run(job, inputs) if inputs else _for_backfill(job)
    except Failure as failure:
        return Finding("FAIL", "output", str(failure))
    except OSError as error:
        return Finding("FAIL", "output", f"Cannot read {error}\nCheck the settings under [output].")


def _for_run(job: Job, inputs: Inputs) -> Finding:
    with closing(open_destination(job)) as destination:
        entries = [
            CommitLog(job, inputs, destination, number, "").latest() for number in range(inputs.partitions)
        ]
    if not any(entries):
        return Finding("ok", "output", f"{output_name(job)} has no commits, so the job starts anew.")
    read = sum(entry.position.counts["features.read"] for entry in entries if entry)
    return Finding(
        "ok", "output", f"The job goes on from {output_name(job)}, after {counted(read, 'feature record')}."
    )


def _for_backfill(job: Job) -> Finding:
    if job.output.path is None:
        raise Failure("The output is a topic, and a backfill writes only files. Set path under [output].")
    if Publication(job, FileDestination(job.output, open_bucket(job))).finished():
        text = "holds a finished backfill. The same one adds nothing, and any other is refused."
        return Finding("warn", "output", f"{job.output.path} {text}")
    return Finding("ok", "output", f"{job.output.path} holds no backfill yet.")


def disk(survey: Survey, files: Mapping[Side, FileSource] | None) -> Finding:
    store = survey.job.store
    try:
        free_bytes = shutil.disk_usage(_require_writable(store.path, "store")).free
    except Failure as failure:
        return Finding("FAIL", "disk", str(failure))
    least_bytes, needed_bytes, text = _backfill_need(survey, files) if files else _run_need(survey)
    text += f" The disk of {store.path} has {decimal(free_bytes)} free."
    room_bytes = min(free_bytes, store.max_bytes or free_bytes)
    if needed_bytes <= room_bytes:
        return Finding("ok", "disk", text)
    fix = (
        "Free some, or move path"
        if room_bytes == free_bytes
        else f"max_size is {decimal(room_bytes)}. Raise it"
    )
    return Finding("FAIL" if least_bytes > room_bytes else "warn", "disk", f"{text}\n{fix} under [store].")


def _backfill_need(survey: Survey, files: Mapping[Side, FileSource]) -> tuple[int, int, str]:
    """The bytes that are surely needed, those that probably are, and the words for it."""
    least_bytes = sum(size for side in SIDES for _, _, size in _stored(survey, side))
    needed_bytes = 0
    for side in SIDES:
        on_disk = sum(file.stat().st_size for file in files[side].files) if survey.samples[side].is_cut else 0
        needed_bytes += int(_SLACK * max(on_disk, sum(size for _, _, size in _stored(survey, side))))
    amount = f"about {decimal(needed_bytes)}"
    unread = [file for side in SIDES if survey.samples[side].is_cut for file in files[side].files]
    if any(is_table(file) or file.suffix.lower() == ".gz" for file in unread):
        amount += ", or several times that, as tables and compressed files grow"
    return least_bytes, needed_bytes, f"A backfill stores all of its input: {amount}."


def _run_need(survey: Survey) -> tuple[int, int, str]:
    kept_ms = survey.job.kept_ms
    least_bytes = bytes_per_ms = 0.0
    for side in SIDES:
        by_partition = defaultdict(list)
        for partition, time_ms, size in _stored(survey, side):
            by_partition[partition].append((time_ms, size))
        for records in by_partition.values():
            records.sort()
            records = records[len(records) // 100 : len(records) - len(records) // 100]  # without stray dates
            size, span_ms = sum(size for _, size in records), records[-1][0] - records[0][0]
            bytes_per_ms += size / span_ms if span_ms else 0
            least_bytes += size * min(1, kept_ms / max(1, span_ms))
    needed_bytes = int(_SLACK * max(least_bytes, bytes_per_ms * kept_ms))
    rate = f"{decimal(int(bytes_per_ms * 1000))}/s kept for {duration(kept_ms)}"
    if copies := survey.job.store.standbys:
        needed_bytes, rate = needed_bytes * (1 + copies), f"{rate}, in {1 + copies} copies"
    return (
        int(least_bytes),
        needed_bytes,
        f"The stores of all workers need about {decimal(needed_bytes)}: {rate}.",
    )


def _stored(survey: Survey, side: Side) -> list[tuple[int, int, int]]:
    """The partition, time and size of each sampled record that the job would keep."""
    return [
        (row.stretch.partition, row.time_ms, row.size_bytes + _RECORD_OVERHEAD_BYTES)
        for row in survey.samples[side].rows
        if row.time_ms is not None and (side == "features" or isinstance(row.value, Action))
    ]


def _require_writable(folder: Path, table: str) -> Path:
    """Returns the nearest folder that exists."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110 - never raises
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise Failure(f"{nearest} is not a folder that this user can write to. Change path under [{table}].")
    return nearest
