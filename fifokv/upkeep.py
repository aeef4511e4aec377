"""Two background threads: one flushes on time and seals old files, one indexes sealed ones and expires them.

They are two because indexing and removing can take seconds, which a flush must not wait for.
"""

import threading
import time
from contextlib import suppress

from fifokv.catalog import Folder
from fifokv.disk import Handle
from fifokv.errors import Full
from fifokv.flusher import Flusher
from fifokv.index import Index
from fifokv.log import Log
from fifokv.open_file import OpenFile
from fifokv.reader import Reader
from fifokv.writer import Writer, is_old

_TICK_S = 0.5
_FILES_PER_SAVE = 128
_FREE_STEP_BYTES = 4 * 2**20
_FREE_S = 0.1


class Upkeep:
    def __init__(
        self,
        folder: Folder,
        logs: dict[str, Log],
        index: Index,
        reader: Reader,
        writer: Writer,
        flusher: Flusher,
        wake: threading.Event,
    ) -> None:
        self.working = threading.Lock()
        """Held while indexing or removing files. Take it before the writer's turn."""
        self.expired_files = 0
        """Of all tables, those since dropped too."""
        self._folder = folder
        self._logs = logs
        self._index = index
        self._reader = reader
        self._writer = writer
        self._flusher = flusher
        self._wake = wake
        self._stopping = threading.Event()
        self._unsaved_files = 0
        self._threads = [flusher.start_thread(loop) for loop in (self._tick_loop, self._work_loop)]

    def expire(self, logs: list[Log]) -> None:
        """Remove now what the threads would remove soon."""
        with self._writer.turn:
            self._flusher.check()
            for log in logs:
                if (file := self._writer.open_logs.get(log)) and file.newest_ms < log.horizon_ms():
                    self._writer.finish(log)
        self.wait_for_seals()
        self.work(logs)

    def wait_for_seals(self) -> None:
        files = list(self._writer.finished)
        self._flusher.wait_until(lambda: all(file.sealed for file in files))

    def work(self, logs: list[Log]) -> None:
        with self.working:
            try:
                while any([self._step(log) for log in logs if not log.gone]):  # noqa: C419 - all take a step.
                    pass
            except BaseException as error:
                self._flusher.fail(error)
                if isinstance(error, Exception):
                    self._flusher.check()
                raise

    def remove(self, log: Log) -> None:
        """Delete the files of a dropped table, which must all be sealed."""
        with self.working:
            size, _ = log.usage()
            self._writer.finished.difference_update(log.recent)
            log.forget_all()
            for file in self._folder.files().get(log.settings.id, []):
                self._reader.forget(file)
                self._folder.disk.remove(self._folder.path(file))
            with self._writer.turn:
                self._writer.disk_bytes -= size
            self._flusher.announce_progress()
            with suppress(Full):  # The next opening clears it.
                log.index.clear()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        for thread in self._threads:
            thread.join()

    def _work_loop(self) -> None:
        while not self._stopping.is_set():
            self._wake.wait()
            self._wake.clear()
            self.work(list(self._logs.values()))

    def _tick_loop(self) -> None:
        while not self._stopping.wait(_TICK_S):
            self._tick()
            self._wake.set()

    def _tick(self) -> None:
        with self._writer.turn:
            self._flusher.check()
            for log, file in list(self._writer.open_logs.items()):
                if is_old(log, file) or _is_all_expired(log, file):
                    self._writer.finish(log)
            self._writer.ask_sync(self._writer.open_logs)

    def _step(self, log: Log) -> bool:
        """Index a file and remove one, where due. Returns whether there may be more to do."""
        self._flusher.check()
        worked = log.has_expired_file() and self._remove_oldest(log)
        try:
            log.trim_index()
            if log.recent and log.recent[-1].sealed:
                self._index_oldest_recent(log)
                return True
        except Full as trouble:
            # The keys stay in memory, and the next tick tries again.
            self._writer.index_trouble = trouble
            self._flusher.announce_progress()
        return worked

    def _index_oldest_recent(self, log: Log) -> None:
        file = log.recent[-1]
        log.index_oldest_recent(self._let_others_run)
        self._writer.finished.difference_update([file])
        self._writer.index_trouble = None
        self._flusher.announce_progress()
        self._unsaved_files += 1
        if self._unsaved_files >= _FILES_PER_SAVE:
            self._unsaved_files = 0
            self._index.save()

    def _let_others_run(self) -> None:
        """Give a waiting reader the GIL now, not in 5 ms, unless puts are waiting for the index."""
        if not self._writer.is_behind():
            time.sleep(0)

    def _remove_oldest(self, log: Log) -> bool:
        if (file := log.oldest_indexed()) is None:
            return False
        size = log.forget_oldest().size
        self.expired_files += 1
        self._reader.forget(file)
        disk, path = self._folder.disk, self._folder.path(file)
        with suppress(FileNotFoundError):
            handle = disk.open(path, "write")
            disk.remove(path)
            # Each in turn, or a power cut could bring back a value without the file that overwrote it.
            disk.sync_folder(self._folder.data)
            self._free_gently(log, handle, size)
        with self._writer.turn:
            self._writer.disk_bytes -= size
        return True

    def _free_gently(self, log: Log, handle: Handle, size: int) -> None:
        """A disk that discards a whole file at once keeps reads waiting, so go in steps while idle."""
        deadline = time.monotonic() + _FREE_S
        if handle.is_deleted():  # A backup may have linked it.
            for rest in range(size - _FREE_STEP_BYTES, 0, -_FREE_STEP_BYTES):
                if len(self._writer.finished) > 1 or log.has_expired_file() or time.monotonic() > deadline:
                    return
                handle.truncate(rest)


def _is_all_expired(log: Log, file: OpenFile) -> bool:
    # Tombstones alone count as expired. While older files need them, they must not cost a file each tick.
    return file.newest_ms < log.horizon_ms() and len(log.recent) == 1 and not log.indexed
