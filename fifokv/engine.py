"""The parts that only a store open for writing has, started and stopped together."""

import threading
from contextlib import suppress

from fifokv.batch import Batch
from fifokv.buffers import BufferPool
from fifokv.catalog import Folder
from fifokv.errors import Full
from fifokv.flusher import Flusher
from fifokv.index import Index
from fifokv.log import Log
from fifokv.options import Options
from fifokv.reader import Reader
from fifokv.upkeep import Upkeep
from fifokv.writer import Writer


class Engine:
    def __init__(
        self, folder: Folder, options: Options, logs: dict[str, Log], index: Index, reader: Reader
    ) -> None:
        self._logs = logs
        self.wake = threading.Event()
        pool = BufferPool(folder.disk, folder.buffers, options.buffer_bytes)
        self._flusher = Flusher(folder, pool, on_sealed=self.wake.set, has_gets=reader.has_gets)
        self._writer = Writer(folder, options, self._flusher, sum(log.usage()[0] for log in logs.values()))
        self._upkeep = Upkeep(folder, logs, index, reader, self._writer, self._flusher, self.wake)

    @property
    def expired_files(self) -> int:
        return self._upkeep.expired_files

    def write(self, log: Log, batch: Batch) -> None:
        if not batch.keys:
            return
        try:
            self._append(log, batch)
        except Full:
            # What has expired may just not have been removed yet.
            self.expire(list(self._logs.values()))
            self._append(log, batch)

    def flush(self, logs: list[Log]) -> None:
        with self._writer.turn:
            goals = self._writer.ask_sync(logs)
        self._flusher.wait_until(lambda: all(file.durable >= end for file, end in goals))

    def expire(self, logs: list[Log]) -> None:
        self._upkeep.expire(logs)

    def drop(self, log: Log) -> None:
        self._finish([log])
        self._upkeep.remove(log)

    def close(self) -> None:
        """Seal and index everything. After a failure, leave it all for the next opening to recover."""
        self._writer.closed = True
        logs = list(self._logs.values())
        try:
            if self._flusher.failure is None:
                self._finish(logs)
                self._upkeep.work(logs)
        finally:
            self._upkeep.stop()
            self._flusher.stop()
            with suppress(BufferError):  # The traceback of a failed write still holds part of it.
                self._flusher.pool.memory.close()
        if self._writer.open_logs or not all(file.sealed for file in self._writer.finished):
            self._flusher.check()

    def _append(self, log: Log, batch: Batch) -> None:
        self._writer.wait_for_index()
        with self._writer.turn:
            self._writer.append(log, batch)

    def _finish(self, logs: list[Log]) -> None:
        with self._writer.turn:
            self._flusher.check()
            for log in logs:
                self._writer.finish(log)
        self._upkeep.wait_for_seals()
