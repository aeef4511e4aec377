"""Each log's files, read end to end as if they were one partition of a topic."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.errors import Failure, UsageError
from pipeline.files import expand, kind_of, open_rows
from pipeline.files.columns import DecimalMark, Wanted
from pipeline.job import Job, Log
from pipeline.job.settings import PASSED_THROUGH, Format
from pipeline.model import SIDES, Record, Side

log = logging.getLogger(__name__)

_BATCH_RECORDS = 1024
_BATCH_BYTES = 2 * 2**20


class FileLog:
    """A record's offset is its line or row number, plus the last offset of the file before."""

    def __init__(self, side: Side, paths: Sequence[Path], wanted: Wanted) -> None:
        self.side, self.paths, self._wanted = side, paths, wanted
        self._starts: list[int] = []
        self._units: list[str] = []
        self.bytes_read = 0

    def check_columns(self) -> None:
        """Looks at each file's start, so that a missing column is found before any work is done."""
        lacking: dict[str, list[Path]] = {}
        files: Counter[bool] = Counter()
        for path in self.paths:
            with open_rows(path, self._wanted) as (rows, _):
                files[rows.absent is not None or next(rows.records, None) is not None] += 1
                for name in rows.absent or ():
                    lacking.setdefault(name, []).append(path)
        for name, paths in lacking.items():
            others = f", nor have {len(paths) - 1} more of the {self.side}' files" if paths[1:] else ""
            if len(paths) == files[True]:
                raise Failure(
                    f'{paths[0]} has no column "{name}"{others}.\n'
                    "Add the column, or take the field out of the job file."
                )
            # Logs gain columns over time, and a file of clicks has none for a purchase's value.
            log.warning('%s has no column "%s"%s. It counts as empty there.', paths[0], name, others)

    def batches(self) -> Iterator[list[Record]]:
        offset = earlier_bytes = size_bytes = 0
        batch: list[Record] = []
        for path in self.paths:
            with open_rows(path, self._wanted) as (rows, bytes_read):
                self._starts.append(start := offset)
                self._units.append(rows.unit)
                for number, payload in rows.records:
                    batch.append(Record(offset := start + number, None, None, payload))
                    size_bytes += len(payload)
                    if size_bytes >= _BATCH_BYTES or len(batch) == _BATCH_RECORDS:
                        self.bytes_read = max(self.bytes_read, earlier_bytes + bytes_read())
                        yield batch
                        batch, size_bytes = [], 0
            self.bytes_read = earlier_bytes = earlier_bytes + path.stat().st_size
        if batch:
            yield batch

    def source(self, offset: int) -> dict[str, object]:
        """Where a record is, for its reject."""
        index = bisect_left(self._starts, offset) - 1
        name = bytes(self.paths[index]).decode(errors="replace")
        return {"file": name, self._units[index]: offset - self._starts[index]}

    def place(self, offset: int) -> str:
        """Where a record is, for a message."""
        (_, name), (unit, number) = self.source(offset).items()
        return f"{name}, {unit} {number}"


def open_inputs(
    job: Job, arguments: Mapping[Side, Sequence[str]], decimal_mark: DecimalMark | None = None
) -> tuple[Job, dict[Side, FileLog]]:
    """The job with the formats that its files call for, and their logs."""
    paths = {side: expand(arguments[side]) for side in SIDES}
    job = replace(
        job,
        features=replace(job.features, format=_format(job, "features", job.features, paths["features"])),
        actions=replace(job.actions, format=_format(job, "actions", job.actions, paths["actions"])),
    )
    return job, {side: FileLog(side, paths[side], Wanted.of(job, side, decimal_mark)) for side in SIDES}


def _format(job: Job, side: Side, settings: Log, paths: Sequence[Path]) -> Format:
    def refuse(problem: str) -> UsageError:
        return UsageError(f"{job.path.name}: {problem}")

    for name in ("key", "time", *(["type"] if side == "actions" and job.actions.have_types else [])):
        if getattr(settings, name) is None:
            raise refuse(
                f"a file has no Kafka {name} or headers. Set {name} under [{side}] to a field's name."
            )
    tfrecords = [path for path in paths if kind_of(path) == "tfrecord"]
    if not tfrecords:
        if side == "features" and settings.format in PASSED_THROUGH and not settings.fields:
            raise refuse(
                f'format = "{settings.format}" passes records through, and {paths[0]} holds rows.\n'
                "Give .tfrecord files, or declare what goes into an example under [features.fields]."
            )
        return "json"
    if other := next((path for path in paths if kind_of(path) != "tfrecord"), None):
        raise UsageError(f"The {side} mix TFRecords and rows: {tfrecords[0]} and {other}. Give one kind.")
    if settings.format in ("avro", "protobuf") and not settings.schema:
        raise refuse(f"a backfill asks no schema registry. Set schema under [{side}] to a schema file.")
    if settings.format == "json" and side == "features" and job.features.item_key:
        raise refuse(
            f"{tfrecords[0]} holds examples, which have no objects for item_key to look into.\n"
            "Remove it, and let items name the feature that lists the ids."
        )
    return "example" if settings.format == "json" else settings.format
