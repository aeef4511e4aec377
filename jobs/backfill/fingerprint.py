"""What a backfill's commit says that it has read: `files:CONTENTS:SETTINGS` for each log.

Both are hashes, so files that were moved or copied are still the same ones.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128

from jobs.backfill.inputs import FileLog
from pipeline.job import Job
from pipeline.model import SIDES, Side
from pipeline.output.entry import Inputs

_FILES = "files:"
_BLOCK_BYTES = 8 * 2**20

# A claim names no files, so that a run which failed can be followed by one on mended files.
UNREAD = Inputs(1, _FILES, _FILES)


def sides_that_differ(before: Inputs, now: Inputs) -> list[Side]:
    """By their files alone."""
    old, new = ([i.features_id.split(":")[1], i.actions_id.split(":")[1]] for i in (before, now))
    return [side for side, a, b in zip(SIDES, old, new, strict=True) if a != b]


class Fingerprint:
    """Reads the files in a thread, beside the join."""

    def __init__(self, job: Job, logs: Mapping[Side, FileLog], decimal_mark: str | None) -> None:
        self._settings = _settings_digest(job, decimal_mark)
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
