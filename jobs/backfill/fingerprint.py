"""What a backfill's commit says that it has read: `files:CONTENTS:SETTINGS[:CODE]` for each log.

All are hashes, so files that were moved or copied are still the same ones. CODE stands for the hook and
the schema files, where the job has any.
"""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128

from jobs.backfill.inputs import FileLog
from pipeline.job import Job
from pipeline.model import SIDES, Side
from pipeline.output.entry import Inputs
from pipeline.records.decoders.descriptors import compile_proto

_FILES = "files:"
_BLOCK_BYTES = 8 * 2**20
_OUR_PACKAGES = ("fifokv", "pipeline", "jobs")

# A claim names no files, so that a run which failed can be followed by one on mended files.
UNREAD = Inputs(1, _FILES, _FILES)


def difference(before: Inputs, now: Inputs) -> str | None:
    """What the earlier backfill was of, in words. None if it is the same as this one."""
    old, new = ([i.features_id.split(":"), i.actions_id.split(":")] for i in (before, now))
    if others := [side for side, a, b in zip(SIDES, old, new, strict=True) if a[1] != b[1]]:
        return f"other files of {' and '.join(others)}"
    if old[0][2] != new[0][2]:
        return "these files with other settings"
    # A commit that names no code cannot show a change in it.
    return "these files with another hook or schema file" if old[0][3:] not in ([], new[0][3:]) else None


class Fingerprint:
    """Reads the files in a thread, beside the join. The job's hook must have been imported."""

    def __init__(self, job: Job, logs: Mapping[Side, FileLog], decimal_mark: str | None) -> None:
        self._settings = _settings_digest(job, decimal_mark)
        if code := [*_schemas(job), *_hook_sources(job)]:
            self._settings += f":{xxh3_128(msgspec.msgpack.encode(code)).hexdigest()}"
        self._closed = threading.Event()
        self._thread = ThreadPoolExecutor(1, "fingerprint")
        self._contents = [self._thread.submit(self._digest, logs[side].paths) for side in SIDES]

    def result(self) -> Inputs:
        return Inputs(1, *(f"{_FILES}{digest.result()}:{self._settings}" for digest in self._contents))

    def close(self) -> None:
        self._closed.set()
        self._thread.shutdown()

    def _digest(self, paths: Sequence[Path]) -> str:
        digest, block = xxh3_128(), memoryview(bytearray(_BLOCK_BYTES))
        for path in paths:
            with path.open("rb", buffering=0) as file:
                while not self._closed.is_set() and (size := file.readinto(block)):
                    digest.update(block[:size])
                digest.update(b"%d;" % file.tell())
        return digest.hexdigest()


def _settings_digest(job: Job, decimal_mark: str | None) -> str:
    """Of all that decides what the examples are."""
    output = job.output
    rules = replace(job.join, grace_ms=0, silence_limit_ms=0, start="earliest")  # These need a clock.
    logs = [replace(log, schema=None) for log in (job.features, job.actions)]
    layout = [output.compression, output.partition_by, output.listwise, output.transform]
    settings = [job.name, logs, rules, job.labels, job.action_types, job.store.ttl_ms, layout, decimal_mark]
    return xxh3_128(msgspec.json.encode(settings, order="deterministic")).hexdigest()


def _schemas(job: Job) -> Iterator[bytes]:
    for log in (job.features, job.actions):
        if log.schema and log.format in ("avro", "protobuf"):
            if log.format == "protobuf" and log.schema.suffix == ".proto":  # It may import others.
                yield compile_proto(log.schema, [log.schema.parent, job.path.parent])
            else:
                yield log.schema.read_bytes()


def _hook_sources(job: Job) -> Iterator[bytes]:
    """The hook's own package, and the modules beside the job file that have been imported with it."""
    if not job.output.transform:
        return
    own = job.output.transform.partition(":")[0].partition(".")[0]
    for name, module in sorted(sys.modules.items()):
        top, file = name.partition(".")[0], Path(getattr(module, "__file__", None) or "")
        is_beside = file == job.path.parent / f"{top}.py" or file.is_relative_to(job.path.parent / top)
        if (top == own or (is_beside and top not in _OUR_PACKAGES)) and file.is_file():
            yield file.read_bytes()
