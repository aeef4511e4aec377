"""A worker's folder: a cache of the logs, which they can always refill.

features/   a fifokv store, with a table for each partition, and one for its index if the job has one
rows/       RocksDB: open windows, actions, and each partition's checkpoint
views/      for SQL: which of each partition's records count
"""

import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

import fifokv
from pipeline.errors import Failure
from pipeline.job import Job
from pipeline.join.actions import Actions
from pipeline.join.requests import Requests
from pipeline.join.rows import Kind, RowsDamaged, RowStore
from pipeline.model import SIDES, Side
from pipeline.output.entry import Entry
from pipeline.query.fields import Layout
from pipeline.query.index import FieldIndex, IndexedRequests, index_name
from pipeline.query.view import ViewWriter, view_path

VERSION = 1


class Checkpoint(msgspec.Struct):
    """Below these offsets, the store has every fact that a commit of this log counts."""

    version: int
    origin: str
    bucket_ms: int
    offsets: dict[Side, int]


class LocalPartition:
    def __init__(
        self, job: Job, requests: Requests, rows: RowStore, entry: Entry, checkpoint: Checkpoint, folder: Path
    ) -> None:
        number = entry.partition
        self._job, self._rows, self._number = job, rows, number
        self.requests = requests
        self.actions = Actions(job, rows, number, checkpoint.bucket_ms, entry.position.actions.newest_ms)
        self.checkpoint = checkpoint
        self.view = ViewWriter(
            view_path(folder, number), Layout.of(job), entry, checkpoint.offsets["features"]
        )

    def save(self, offsets: dict[Side, int]) -> None:
        """Only after `requests.flush`. Not synced, as a restart replays from the last one that survived."""
        self.checkpoint.offsets = dict(offsets)
        self._rows.write([(_checkpoint_key(self._rows, self._number), msgspec.json.encode(self.checkpoint))])
        self.view.saved(offsets["features"])

    def drop_before(self, horizon_ms: int) -> None:
        self.requests.drop_before(horizon_ms)
        self.actions.drop_before(horizon_ms - self._job.join.early_ms)


def _checkpoint_key(rows: RowStore, number: int) -> bytes:
    return Kind(rows, number, b"C", 1).at(0)


def stored_actions(job: Job, rows: RowStore, entry: Entry) -> Actions | None:
    """For a reader beside the worker. None if these rows do not have the entry's partition."""
    [stored] = rows.get([_checkpoint_key(rows, entry.partition)])
    if stored is None or msgspec.json.decode(stored)["version"] != VERSION:
        return None
    return Actions(job, rows, entry.partition, msgspec.json.decode(stored, type=Checkpoint).bucket_ms)


class LocalStore:
    def __init__(self, job: Job, path: Path, **store_options: Any) -> None:
        self._job, self.path = job, path
        self._indexing: dict[int, tuple[Future[None], threading.Event]] = {}
        with ExitStack() as cleanup:
            try:
                self.features = cleanup.enter_context(self._open_features(store_options))
            except fifokv.Locked:
                raise Failure(
                    f"Another process is using the store {path}.\n"
                    f"Stop it, or give this one its own `path` under [store]."
                ) from None
            try:
                self._rows = RowStore(path / "rows")
            except RowsDamaged:
                shutil.rmtree(path / "rows")
                self._rows = RowStore(path / "rows")
            cleanup.callback(self._rows.close)
            self._indexer = cleanup.enter_context(ThreadPoolExecutor(1, "index"))
            self._cleanup = cleanup.pop_all()

    def partitions(self) -> set[int]:
        return {int(name) for name in self.features.table_names() if name.isdigit()}

    def open(self, entry: Entry) -> LocalPartition:
        """What is here of the entry's partition, or an empty start if it belongs to another history."""
        job, number = self._job, entry.partition
        checkpoint = self._checkpoint(entry)
        if checkpoint is None:
            self.drop(number)
            bucket_ms = max(job.store.ttl_ms + job.join.early_ms, 1000)
            checkpoint = Checkpoint(VERSION, entry.origin, bucket_ms, dict.fromkeys(SIDES, 0))
        table = self.features.table(str(number), timedelta(milliseconds=job.store.ttl_ms), own_clock=True)
        parts = (job, table, self._rows, number, checkpoint.bucket_ms)
        index = self._open_index(number, table)
        requests = IndexedRequests(index, *parts) if index else Requests(*parts)
        return LocalPartition(job, requests, self._rows, entry, checkpoint, self.path)

    def drop(self, number: int) -> None:
        self._stop_indexing(number)
        view_path(self.path, number).unlink(missing_ok=True)
        self._rows.drop(number)
        self.features.drop_table(index_name(number))
        self.features.drop_table(str(number))

    def close(self) -> None:
        with self._cleanup:
            for number in reversed(list(self._indexing)):  # The last first, so that none that waits starts.
                self._stop_indexing(number)

    def _open_index(self, number: int, table: fifokv.Table) -> FieldIndex | None:
        self._stop_indexing(number)
        if not self._job.store.index:
            self.features.drop_table(index_name(number))  # It would miss what is stored from now on.
            return None
        index = FieldIndex(self._job, self.features, table)
        if not index.is_whole:
            stop = threading.Event()
            self._indexing[number] = (self._indexer.submit(index.catch_up, stop), stop)
        return index

    def _stop_indexing(self, number: int) -> None:
        if number in self._indexing:
            task, stop = self._indexing.pop(number)
            stop.set()
            if not task.cancel():
                task.result()

    def _open_features(self, options: dict[str, Any]) -> fifokv.Store:
        try:
            return fifokv.open(self.path / "features", **options)
        except fifokv.Damaged:
            shutil.rmtree(self.path / "features")
            return fifokv.open(self.path / "features", **options)

    def _checkpoint(self, entry: Entry) -> Checkpoint | None:
        [stored] = self._rows.get([_checkpoint_key(self._rows, entry.partition)])
        if stored is None or entry.partition not in self.partitions():
            return None
        if (version := msgspec.json.decode(stored)["version"]) != VERSION:
            raise Failure(
                f"{self.path} has store format {version}, and this release reads format {VERSION}.\n"
                "Run the release that wrote it, or delete the folder to have it refilled from Kafka."
            )
        checkpoint = msgspec.json.decode(stored, type=Checkpoint)
        is_behind = all(checkpoint.offsets[side] <= entry.position.of(side).offset for side in SIDES)
        return checkpoint if checkpoint.origin == entry.origin and is_behind else None
