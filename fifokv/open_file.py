"""An SST file that is being written: a stream of bytes whose end is still in write buffers."""

import threading
from collections import deque

from fifokv import sst
from fifokv.buffers import Buffer, BufferPool
from fifokv.disk import Handle
from fifokv.files import RecentFile


class OpenFile(RecentFile):
    """Its offsets keep the order durable <= written <= end."""

    def __init__(self, file_id: sst.FileId, handle: Handle, pool: BufferPool, lock: threading.Lock) -> None:
        super().__init__(file_id, handle)
        self._pool = pool
        self._lock = lock
        self.buffers: deque[Buffer] = deque()
        """They hold the bytes from `written` to `end`. The flusher's lock guards them."""
        self.active: Buffer | None = None
        self.end = self.written = self.durable = self.sync_asked = sst.RECORDS_START
        self.allocated = 0
        self.footer_bytes = 0
        self.key_weight = 0
        self.opened_at_ms: int | None = None
        self.finished = False
        """No more records will come."""
        self.syncing = threading.Lock()
        self.columns: tuple[list[bytes], list[bytes]] | None = None

    def is_on_disk(self, end: int) -> bool:
        return end <= self.written

    def read(self, offset: int, size: int) -> memoryview:
        end = offset + size
        parts = []
        with self._lock:
            on_disk = min(self.written, end) - offset
            for buffer in self.buffers:
                if buffer.offset >= end:
                    break
                if offset < buffer.offset + buffer.used:
                    first, last = max(offset - buffer.offset, 0), min(end - buffer.offset, buffer.used)
                    parts.append(self._pool.memory[buffer.start + first : buffer.start + last])
        if on_disk > 0:
            parts.insert(0, self.handle.read(offset, on_disk).tobytes())
        return memoryview(b"".join(parts))

    def sorted_entries(self) -> tuple[list[bytes], list[bytes]]:
        if self.columns is None:
            self.columns = super().sorted_entries()
        return self.columns

    def release_written(self) -> None:
        """Free buffers in order only: recovery relies on those in use having no gaps between them."""
        while self.buffers and self.buffers[0].written:
            buffer = self.buffers.popleft()
            self.written = buffer.offset + buffer.used
            self._pool.release(buffer)
