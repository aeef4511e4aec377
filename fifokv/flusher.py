"""Moves bytes from the writer through the buffers to the disk, and makes them durable.

One thread at a time, the holder of the writer's lock, appends and hands buffers over. Background threads
write them, sync files and seal them. After any failure nothing more is written: a sync that is tried again
can report success for data that the kernel has dropped.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from fifokv import sst
from fifokv.buffers import Buffer, BufferPool
from fifokv.catalog import Folder
from fifokv.disk import PAGE
from fifokv.errors import Error, Full, from_os_error
from fifokv.open_file import OpenFile

_WRITE_THREADS = 2
_SYNC_THREADS = 3
_RUN_BUFFERS = 8
_WAKE_BUFFERS = 4
_BACKLOG_PER_BUFFER = 8
"""Beside gets, a write takes one more buffer for each so many that wait."""


class Flusher:
    def __init__(
        self, folder: Folder, pool: BufferPool, on_sealed: Callable[[], None], has_gets: Callable[[], bool]
    ) -> None:
        self.pool = pool
        self.lock = threading.Lock()
        self.failure: BaseException | None = None
        self._folder = folder
        self._on_sealed = on_sealed
        self._has_gets = has_gets
        self._writes_under_way = 0
        self._work = threading.Condition(self.lock)
        self._progress = threading.Condition(self.lock)
        self._full: deque[tuple[OpenFile, Buffer]] = deque()
        self._to_sync: SimpleQueue[OpenFile | None] = SimpleQueue()
        self._filling: set[OpenFile] = set()
        self._stopping = False
        loops = [self._write_loop] * _WRITE_THREADS + [self._sync_loop] * _SYNC_THREADS
        self._threads = [self.start_thread(loop) for loop in loops]

    def start_thread(self, loop: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                loop()
            except BaseException as error:
                self.fail(error)

        thread = threading.Thread(target=run, name="fifokv", daemon=True)
        thread.start()
        return thread

    def append(self, file: OpenFile, pieces: Iterable[bytes]) -> None:
        memory = self.pool.memory
        write = memory.write
        room = 0
        if file.active:
            memory.seek(file.active.start + file.active.used)
            room = self.pool.buffer_size - file.active.used
        for piece in pieces:
            if len(piece) <= room:
                room -= write(piece)
            else:
                room = self._spill(file, memoryview(piece), room)
        self._set_room(file, room)

    def ask_sync(self, file: OpenFile, *, finish: bool = False) -> int:
        """Start to make all of a file durable, and with `finish` to seal it. Returns its end."""
        self._pad_and_hand_over(file)
        if file.sync_asked < file.end or finish:
            file.sync_asked = file.end
            file.finished = finish
            self._to_sync.put(file)
        return file.end

    def wait_until(self, done: Callable[[], object]) -> None:
        with self.lock:
            self._wait_until(done)

    def announce_progress(self) -> None:
        with self.lock:
            self._progress.notify_all()

    def check(self) -> None:
        if (cause := self.failure) is not None:
            root = self._folder.root
            error = from_os_error(root, cause) if isinstance(cause, OSError) else cause
            reason = str(error) if isinstance(error, Error) else f"A write was cut short by {error!r}."
            kind = Full if isinstance(error, Full) else Error
            raise kind(f"{reason} Writing to {root} has stopped; reopen the store.") from cause

    def fail(self, cause: BaseException) -> None:
        with self.lock:
            self.failure = self.failure or cause
            self._progress.notify_all()

    def stop(self) -> None:
        with self.lock:
            self._stopping = True
            self._work.notify_all()
        for _ in range(_SYNC_THREADS):
            self._to_sync.put(None)
        for thread in self._threads:
            thread.join()

    def _wait_until(self, done: Callable[[], object]) -> None:
        while not done():
            self.check()
            self._progress.wait()

    def _set_room(self, file: OpenFile, room: int) -> None:
        if buffer := file.active:
            buffer.used = self.pool.buffer_size - room
            file.end = buffer.offset + buffer.used

    def _spill(self, file: OpenFile, piece: memoryview, room: int) -> int:
        """Write a piece that runs on into further buffers. Returns the room left in the last."""
        memory = self.pool.memory
        while len(piece) > room:
            memory.write(piece[:room])
            piece = piece[room:]
            self._set_room(file, 0)
            memory.seek(self._next_buffer(file).start)
            room = self.pool.buffer_size
        return room - memory.write(piece)

    def _next_buffer(self, file: OpenFile) -> Buffer:
        # Part-filled buffers must leave some for the disk to work on.
        if not file.active and len(self._filling) >= self.pool.count * 3 // 4:
            self._pad_and_hand_over(max(self._filling, key=lambda other: other.end - other.written))
        with self.lock:
            if file.active:
                self._full.append((file, file.active))
            if self._needs_a_thread():
                self._work.notify()
            self._wait_until(lambda: self.pool.free)
            file.active = self.pool.take(file.id.salt, file.end)
            file.buffers.append(file.active)
        self._filling.add(file)
        return file.active

    def _needs_a_thread(self) -> bool:
        """Large writes cost the least CPU, but a get waits for all that the disk was given before it."""
        if not self._has_gets():
            enough = _WAKE_BUFFERS
        else:
            enough = _BACKLOG_PER_BUFFER if self._writes_under_way else 1
        return len(self._full) >= enough or not self.pool.free

    def _pad_and_hand_over(self, file: OpenFile) -> None:
        if (buffer := file.active) is None:
            return
        padding = -buffer.used % PAGE
        end = buffer.start + buffer.used
        self.pool.memory[end : end + padding] = bytes(padding)
        buffer.used += padding
        file.end += padding
        file.active = None
        self._filling.discard(file)
        with self.lock:
            self._full.append((file, buffer))
            self._work.notify()

    def _write_loop(self) -> None:
        while taken := self._take_run():
            file, run = taken
            file.handle.write(run[0].offset, [self.pool.contents(buffer) for buffer in run])
            with self.lock:
                self._writes_under_way -= 1
                for buffer in run:
                    buffer.written = True
                file.release_written()
                self._progress.notify_all()

    def _take_run(self) -> tuple[OpenFile, list[Buffer]] | None:
        """The oldest full buffer and those that follow it in its file, to write with one call."""
        with self.lock:
            self._work.wait_for(lambda: self._full or self._stopping)
            if self._stopping or self.failure:
                return None
            file = self._full[0][0]
            has_gets = self._has_gets()
            most = 1 + len(self._full) // _BACKLOG_PER_BUFFER if has_gets else _RUN_BUFFERS
            run = [item for item in self._full if item[0] is file][: min(most, _RUN_BUFFERS)]
            for item in run:
                self._full.remove(item)
            self._writes_under_way += 1
            if self._full and (not has_gets or self._needs_a_thread()):
                self._work.notify()
        return file, [buffer for _, buffer in run]

    def _sync_loop(self) -> None:
        while file := self._to_sync.get():
            with file.syncing:
                self._sync(file)
            del file  # An idle thread must not keep a deleted file open.

    def _sync(self, file: OpenFile) -> None:
        finished = file.finished  # Read first: once it is set, sync_asked is final.
        end = file.sync_asked
        if file.sealed or (end <= file.durable and not finished):
            return
        self.wait_until(lambda: file.written >= end)
        self.check()
        if file.durable == sst.RECORDS_START:
            self._folder.disk.sync_folder(self._folder.data)
        if finished:
            sst.seal(file.handle, file.id.salt, end, *file.sorted_entries(), file.newest_ms)
        else:
            file.handle.sync()
            sst.write_header(file.handle, file.id.salt, sst.Header(durable_end=end))
        file.durable, file.sealed = end, finished
        self.announce_progress()
        if finished:
            self._on_sealed()
