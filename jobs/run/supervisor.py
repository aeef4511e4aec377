"""Runs a machine's workers: one in this process, or several in processes that it restarts."""

import logging
import logging.handlers
import multiprocessing
import shutil
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import cast

import fifokv
from pipeline.errors import Failure
from pipeline.worker.plan import Plan
from pipeline.worker.process import Worker, worker_folder
from pipeline.worker.status import Status, combined

log = logging.getLogger(__name__)

_CRASH_LIMIT = 10  # a minute, for each worker
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class StopSignal:
    """The first SIGTERM or Ctrl-C asks for a clean stop. A second ends the process, which loses nothing."""

    def __init__(self) -> None:
        self._is_set = False
        for number in _SIGNALS:
            signal.signal(number, self._note)

    def __call__(self) -> bool:
        return self._is_set

    def _note(self, *_: object) -> None:
        self._is_set = True
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)


class Supervisor:
    def __init__(self, plan: Plan, should_stop: Callable[[], bool]) -> None:
        self._plan, self._should_stop = plan, should_stop
        self._statuses = [Status() for _ in range(plan.workers)]
        self._past = Status()  # the counts of workers that have died
        self._children: dict[Connection, tuple[int, BaseProcess]] = {}
        self._crashes_s: deque[float] = deque(maxlen=_CRASH_LIMIT * plan.workers)

    def status(self) -> Status:
        return combined([self._past, *self._statuses])

    def run(self) -> None:
        self._delete_spare_stores()
        if self._plan.workers == 1:
            Worker(self._plan, 0, self._should_stop, partial(self._statuses.__setitem__, 0)).run()
            return
        try:
            for index in range(self._plan.workers):
                self._start(index)
            while self._children and not self._should_stop():
                self._listen(restart=True)
        finally:
            for pipe in self._children:
                with suppress(OSError):
                    pipe.send("stop")
            while self._children:
                with suppress(Failure):  # The first one is the one to show.
                    self._listen(restart=False)

    def _start(self, index: int) -> None:
        context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork.
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(self._plan, index, theirs))
        process.start()
        theirs.close()
        self._children[ours] = (index, process)

    def _listen(self, restart: bool) -> None:
        for pipe in cast("list[Connection]", wait(list(self._children), 0.1)):
            try:
                message = pipe.recv()
            except (EOFError, OSError):
                self._bury(pipe, restart)
                continue
            if isinstance(message, Failure):
                raise message
            if isinstance(message, logging.LogRecord):
                logging.getLogger(message.name).handle(message)
            else:
                self._statuses[self._children[pipe][0]] = message

    def _bury(self, pipe: Connection, restart: bool) -> None:
        index, process = self._children.pop(pipe)
        pipe.close()
        process.join()
        if process.exitcode == 0 or not restart or self._should_stop():
            return
        self._crashes_s.append(time.monotonic())
        if len(self._crashes_s) == self._crashes_s.maxlen and time.monotonic() - self._crashes_s[0] < 60:
            raise Failure("The workers keep dying. The log above has the cause; nothing committed is lost.")
        log.warning("Worker %d ended with status %s. Starting it again.", index, process.exitcode)
        self._past = combined([self._past, Status(self._statuses[index].counts)])
        self._statuses[index] = Status()
        self._start(index)

    def _delete_spare_stores(self) -> None:
        """Those of an earlier run with more workers would never expire."""
        used = {worker_folder(self._plan, index) for index in range(self._plan.workers)}
        for folder in set(self._plan.job.store.path.glob("worker-*/")) - used:
            with suppress(fifokv.Error), fifokv.open(folder / "features"):
                shutil.rmtree(folder)


class _Uplink:
    """A worker's end of the pipe, which its threads share."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._sending = pipe, threading.Lock()
        self.is_stopping = False
        threading.Thread(target=self._await_stop, daemon=True).start()

    def put_nowait(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._pipe.send(message)

    def _await_stop(self) -> None:
        with suppress(EOFError, OSError):  # A supervisor that was killed stops its workers too.
            self._pipe.recv()
        self.is_stopping = True


def _work(plan: Plan, index: int, pipe: Connection) -> None:
    # A terminal or systemd signals the whole group, and the supervisor passes it on.
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    uplink = _Uplink(pipe)
    handler = logging.handlers.QueueHandler(uplink)  # type: ignore[arg-type]  # It only ever puts.
    logging.basicConfig(level=logging.INFO, format=f"Worker {index}: %(message)s", handlers=[handler])
    try:
        Worker(plan, index, lambda: uplink.is_stopping, uplink.put_nowait).run()
    except Failure as failure:
        uplink.put_nowait(failure)
