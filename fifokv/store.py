"""A store, as callers see it: a folder of tables."""

import atexit
import ctypes
import json
import os
import threading
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

from fifokv import opening
from fifokv.buffers import read_remains
from fifokv.catalog import Catalog, Folder, Settings
from fifokv.disk import Disk
from fifokv.engine import Engine
from fifokv.errors import CLOSED, Error, explained
from fifokv.index import OPEN_FILES
from fifokv.kinds import Compression
from fifokv.log import Log
from fifokv.options import Options
from fifokv.reader import Reader
from fifokv.recovery import Progress
from fifokv.table import Stats, Table
from fifokv.table_index import TableIndex

_open_stores: set[Store] = set()


def _disown_open_stores() -> None:
    while _open_stores:
        _open_stores.pop()._disown()


os.register_at_fork(after_in_child=_disown_open_stores)


@atexit.register
def _close_open_stores() -> None:
    """A program that just ends gets its last puts flushed, and RocksDB's threads stopped in good order."""
    for store in list(_open_stores):
        with suppress(Error):
            store.close()


class _Unchanged(Enum):
    UNCHANGED = "unchanged"


_UNCHANGED = _Unchanged.UNCHANGED


def open(
    path: str | os.PathLike[str],
    *,
    read_only: bool = False,
    max_bytes: int | None = None,
    buffer_bytes: int = Options.buffer_bytes,
    file_bytes: int = Options.file_bytes,
    index_cache_bytes: int = Options.index_cache_bytes,
    max_open_files: int | None = None,
    progress: Progress | None = None,
    disk: Disk | None = None,
) -> Store:
    """Open the store in a folder, creating it if need be and recovering it after a crash.

    With `read_only`, see what it held at this moment, even while another process writes to it.
    """
    options = Options(max_bytes, buffer_bytes, file_bytes, index_cache_bytes, max_open_files)
    return Store(Folder(Path(path).absolute(), disk or Disk()), options, read_only, progress)


class Store:
    def __init__(self, folder: Folder, options: Options, read_only: bool, progress: Progress | None) -> None:
        self.path = folder.root
        self._folder = folder
        self._changing = threading.RLock()
        self._gone: str | None = None
        """Why the store can no longer be used."""
        self._engine: Engine | None = None
        with explained(self.path), ExitStack() as cleanup:
            self._lock = None if read_only else opening.lock(folder, cleanup)
            if self._lock:
                self._lock.make_room_for_descriptors(options.open_files + 2 * OPEN_FILES)
            self._catalog = opening.load_catalog(folder, create=not read_only)
            # Before the files, so that a record which a live writer moves between them is seen in one.
            remains = read_remains(folder.disk, folder.buffers)
            parts = opening.Opening(folder, self._catalog, remains, progress, read_only)
            self._index, self._logs = parts.load(options.index_cache_bytes, cleanup)
            self._reader = Reader(folder, options.open_files, read_only=read_only)
            cleanup.callback(self._reader.close)
            cleanup.callback(self._retire_tables)
            if not read_only:
                self._engine = Engine(folder, options, self._logs, self._index, self._reader)
                cleanup.callback(self._engine.close)
            self._cleanup = cleanup.pop_all()
        _open_stores.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        with suppress(Error) if raised else nullcontext():  # The first error is the one that explains.
            self.close()

    def table(
        self,
        name: str,
        ttl: timedelta | None = None,
        *,
        own_clock: bool | None = None,
        compression: Compression | _Unchanged | None = _UNCHANGED,
    ) -> Table:
        """Open a table or, given a TTL, create it. Settings that are given replace the stored ones."""
        if not isinstance(name, str):
            raise TypeError(f"A table's name must be text, not {type(name).__name__}.")
        changes = _checked_settings(ttl, own_clock, compression)
        with self._changing:
            if name not in self.table_names() and (ttl is None or self._engine is None):
                known = ", ".join(map(repr, self.table_names())) or "none"
                raise Error(
                    f"{self.path} has no table {name!r} (it has {known}). A writer creates one with a ttl."
                )
            self._configure(name, **changes)
            on_expired = self._engine.wake.set if self._engine else None
            save_metadata = partial(self._save_metadata, name)
            return Table(name, self._logs[name], self._reader, self._writable, save_metadata, on_expired)

    def table_names(self) -> list[str]:
        self._check_open()
        return sorted(self._catalog.tables)

    def drop_table(self, name: str) -> None:
        """Delete a table and its files, if there is one of that name."""
        with self._changing, explained(self.path):
            engine = self._writable()
            if name in self._logs:
                tables = {
                    other: settings for other, settings in self._catalog.tables.items() if other != name
                }
                self._save(replace(self._catalog, tables=tables))
                log = self._logs.pop(name)
                log.gone = f"Table {name!r} was dropped."
                engine.drop(log)

    def flush(self) -> None:
        """Flush every table, side by side."""
        self._writable().flush(list(self._logs.values()))

    def stats(self) -> Stats:
        self._check_open()
        usages = [log.usage() for log in list(self._logs.values())]
        expired_files = self._engine.expired_files if self._engine else 0
        return Stats(sum(size for size, _ in usages), sum(files for _, files in usages), expired_files)

    def close(self) -> None:
        """Make everything durable and release the store. Raises Error if some records are not durable."""
        with self._changing:
            self._gone = self._gone or CLOSED
            _open_stores.discard(self)
            self._cleanup.close()

    def _disown(self) -> None:
        """In a forked child. It shares the write buffers, so a put or a close would ruin the parent's."""
        if self._lock is None:
            return
        self._gone = f"{self.path} was opened for writing before a fork. Open it again in this process."
        for log in self._logs.values():
            log.gone = self._gone
        self._changing, self._cleanup = threading.RLock(), ExitStack()
        self._lock.close()  # Or the store would stay locked for as long as the child lives.
        # Never to be freed: RocksDB would wait for threads that the child does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _retire_tables(self) -> None:
        for log in self._logs.values():
            log.gone = CLOSED
            log.forget_all()

    def _check_open(self) -> None:
        if self._gone:
            raise Error(self._gone)

    def _writable(self) -> Engine:
        self._check_open()
        if self._engine is None:
            raise Error(f"{self.path} was opened read-only. Open it without read_only to change it.")
        return self._engine

    def _save_metadata(self, name: str, metadata: dict[str, Any]) -> None:
        if not isinstance(metadata, dict):
            raise TypeError(f"Metadata must be a dict, not {type(metadata).__name__}.")
        with self._changing:
            self._configure(name, metadata=json.loads(json.dumps(metadata)))

    def _configure(self, name: str, **changes: Any) -> None:
        catalog = self._catalog
        old = catalog.tables.get(name)
        settings = replace(old, **changes) if old else Settings(catalog.next_id, **changes)
        if repr(settings) == repr(old):  # Equality would overlook the order of a dict, and 1 against True.
            return
        self._writable()
        self._save(Catalog({**catalog.tables, name: settings}, max(catalog.next_id, settings.id + 1)))
        if old:
            self._logs[name].settings = settings
        else:
            self._logs[name] = Log(settings, TableIndex(self._index, settings.id))

    def _save(self, catalog: Catalog) -> None:
        with explained(self.path):
            catalog.save(self._folder)
        self._catalog = catalog


def _checked_settings(
    ttl: timedelta | None, own_clock: bool | None, compression: Compression | _Unchanged | None
) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if ttl is not None:
        if not isinstance(ttl, timedelta):
            raise TypeError(f"ttl must be a timedelta, not {type(ttl).__name__}.")
        changes["ttl_ms"] = ttl // timedelta(milliseconds=1)
        if changes["ttl_ms"] < 0:
            raise ValueError(f"ttl must not be negative, and is {ttl}.")
    if own_clock is not None:
        changes["own_clock"] = bool(own_clock)
    if compression is not _UNCHANGED:
        if compression not in (None, *get_args(Compression)):
            raise ValueError(f"compression must be 'zstd', 'lz4' or None, not {compression!r}.")
        changes["compression"] = compression
    return changes
