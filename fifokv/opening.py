"""Opens the parts of a store and makes them agree: the lock, the catalog, the files and the index."""

import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from fifokv.buffers import Remains
from fifokv.catalog import Catalog, Folder
from fifokv.disk import Handle
from fifokv.errors import Damaged, Error, Full, Locked
from fifokv.index import Index
from fifokv.log import Log
from fifokv.recovery import Progress, RecoveredFile, adopt_indexed
from fifokv.sst import FileId
from fifokv.table_index import TableIndex, indexed_tables

_READER_ATTEMPTS = 3


def lock(folder: Folder, cleanup: ExitStack) -> Handle:
    folder.disk.make_folder(folder.data)
    handle = folder.disk.open(folder.lock, "create")
    cleanup.callback(handle.close)
    if not handle.try_lock():
        raise Locked(f"{folder.root} is already open for writing. Close or stop that writer first.")
    return handle


def load_catalog(folder: Folder, *, create: bool) -> Catalog:
    if catalog := Catalog.load(folder):
        return catalog
    if folder.files():
        raise Damaged(folder.catalog, "it is missing")
    if not create:
        raise Error(f"There is no store at {folder.root}. Check the path.")
    if taken := {folder.index.name, folder.buffers.name}.intersection(folder.disk.names(folder.root)):
        raise Error(
            f"{folder.root} is not a store, and its {min(taken)!r} is in the way. Use an empty folder."
        )
    Catalog().save(folder)
    folder.disk.sync_folder(folder.root.parent)
    return Catalog()


class Opening:
    def __init__(
        self, folder: Folder, catalog: Catalog, remains: Remains, progress: Progress | None, read_only: bool
    ) -> None:
        self._folder = folder
        self._catalog = catalog
        self._remains = remains
        self._progress = progress or _SlowProgress(folder.root)
        self._read_only = read_only

    def load(self, cache_bytes: int, cleanup: ExitStack) -> tuple[Index, dict[str, Log]]:
        """Use the index that is there. Failing that, build one: in a temporary folder if read-only."""
        path = self._folder.index
        # A live writer may replace the index's files while a reader opens them.
        for _ in range(_READER_ATTEMPTS if self._read_only else 1):
            with suppress(Damaged), ExitStack() as attempt:
                index = Index(path, cache_bytes, read_only=self._read_only)
                attempt.callback(index.close)
                logs = self._load_logs(index)
                cleanup.push(attempt.pop_all())
                return index, logs
        if self._read_only:
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fifokv-index-")))
        index = Index.fresh(path, cache_bytes)
        cleanup.callback(index.close)
        return index, self._load_logs(index)

    def _load_logs(self, index: Index) -> dict[str, Log]:
        files = self._folder.files()  # After the index opened, so that it cannot be ahead of this list.
        if not self._read_only:
            self._remove_dropped(index, files)
        logs = {}
        unread: list[tuple[Log, FileId]] = []
        for name, settings in self._catalog.tables.items():
            log = logs[name] = Log(settings, TableIndex(index, settings.id))
            own = files.get(settings.id, [])
            rest = adopt_indexed(log, own)
            if rest is None and own and index.read_only:
                raise Damaged(index.path, "it does not match the files")
            if not index.read_only:
                log.trim_index()
            unread += [(log, file) for file in (own if rest is None else rest)]
        if unread and not self._read_only:
            self._folder.disk.sync_folder(self._folder.data)
        for done, (log, file) in enumerate(unread, 1):
            self._read_file(log, file, index)
            self._progress(done, len(unread))
        if unread and not index.read_only:
            with suppress(Full):
                index.save()
        return logs

    def _read_file(self, log: Log, file_id: FileId, index: Index) -> None:
        try:
            file = RecoveredFile(self._folder, file_id, self._remains, read_only=self._read_only)
        except FileNotFoundError:
            # The writer has expired it, and so all before it, whose records it may have overwritten.
            log.forget_all()
            return
        if not (file.sealed or self._read_only):
            if not file.entries:
                self._folder.disk.remove(self._folder.path(file_id))
                return
            file.seal()
        log.add_recent(file)
        if file.sealed and not index.read_only and len(log.recent) == 1:
            log.index_oldest_recent()

    def _remove_dropped(self, index: Index, files: dict[int, list[FileId]]) -> None:
        live = {settings.id for settings in self._catalog.tables.values()}
        if any(table >= self._catalog.next_id for table in files):
            raise Error(f"{self._folder.catalog} is older than the files beside it. Run `fifokv repair`.")
        for table in files.keys() - live:
            for file in files[table]:
                self._folder.disk.remove(self._folder.path(file))
        for table in set(indexed_tables(index)) - live:
            TableIndex(index, table).clear()


class _SlowProgress:
    """Says on standard error how far an opening has come, once it takes long enough to worry anyone."""

    _INTERVAL_S = 2.0

    def __init__(self, root: Path) -> None:
        self._root = root
        self._due = time.monotonic() + self._INTERVAL_S

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._INTERVAL_S
            print(f"Rebuilding the index of {self._root}: {done:,} of {total:,} files", file=sys.stderr)
