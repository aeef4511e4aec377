"""Runs a machine's tasks: one in this process, or several in processes that it restarts."""

import logging
import logging.handlers
import multiprocessing
import signal
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import cast

from pipeline.errors import Failure
from pipeline.metrics.server import Health
from pipeline.metrics.status import Status, combined

log = logging.getLogger(__name__)

# Takes `should_stop` and `report`. It is pickled if it runs in a process of its own.
Task = Callable[[Callable[[], bool], Callable[[Status], None]], None]

_CRASH_LIMIT = 10  # a minute, for each task
_STUCK_S = 300.0  # longer than any one wait for Kafka or the output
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
    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self._should_stop = should_stop
        self._tasks: Mapping[str, Task] = {}
        self._reports: dict[str, tuple[Status, float]] = {}  # each task's last, and when it came
        self._past = Status()  # the counts of tasks that have ended
        self._children: dict[Connection, tuple[str, BaseProcess]] = {}
        self._crashes_s: defaultdict[str, deque[float]] = defaultdict(partial(deque, maxlen=_CRASH_LIMIT))
        self._changing = threading.Lock()  # so that a scrape never sees a count twice, or not at all

    def status(self) -> Status:
        with self._changing:
            return combined([self._past, *(status for status, _ in self._reports.values())])

    def health(self) -> Health:
        reports, now_s = dict(self._reports), time.monotonic()
        stuck = [f"{name} is stuck." for name, (_, at_s) in reports.items() if now_s - at_s > _STUCK_S]
        unready = [f"{name} is not ready." for name, (s, _) in reports.items() if not s.gauges["ready"]]
        is_between = not reports or self._should_stop()
        return Health(stuck, stuck + unready + ["It is starting or stopping."] * is_between)

    def run(
        self, tasks: Mapping[str, Task], apart: bool = False, until: Callable[[], bool] | None = None
    ) -> None:
        """Runs them to their end, or `until`. A single task runs in this process, unless `apart`."""
        self._tasks = tasks
        for name in list(self._reports):
            self._retire(name)
        for name in tasks:
            self._report(name, Status())
        if len(tasks) == 1 and not apart:
            [(name, task)] = tasks.items()
            task(self._should_stop, partial(self._report, name))
            return
        try:
            for name in tasks:
                self._start(name)
            while not (self._should_stop() or (until() if until else not self._children)):
                self._listen(restart=True)
        finally:
            for pipe in self._children:
                with suppress(OSError):
                    pipe.send("stop")
            while self._children:
                with suppress(Failure):  # The first one is the one to show.
                    self._listen(restart=False)

    def _report(self, name: str, status: Status) -> None:
        with self._changing:
            self._reports[name] = (status, time.monotonic())

    def _retire(self, name: str, restarts: int = 0) -> None:
        with self._changing:
            self._past.counts.update(self._reports.pop(name)[0].counts, restarts=restarts)

    def _start(self, name: str) -> None:
        context = multiprocessing.get_context("spawn")  # librdkafka's threads do not survive a fork.
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(self._tasks[name], theirs))
        process.start()
        theirs.close()
        self._children[ours] = (name, process)

    def _listen(self, restart: bool) -> None:
        for pipe in cast("list[Connection]", wait(list(self._children), 0.1)):
            try:
                message = pipe.recv()
            except EOFError, OSError:
                self._bury(pipe, restart)
                continue
            if isinstance(message, Failure):
                raise message
            if isinstance(message, logging.LogRecord):
                message.source = self._children[pipe][0]
                logging.getLogger(message.name).handle(message)
            else:
                self._report(self._children[pipe][0], message)

    def _bury(self, pipe: Connection, restart: bool) -> None:
        name, process = self._children.pop(pipe)
        pipe.close()
        process.join()
        if process.exitcode == 0 or not restart or self._should_stop():
            return
        (crashes_s := self._crashes_s[name]).append(time.monotonic())
        if len(crashes_s) == _CRASH_LIMIT and time.monotonic() - crashes_s[0] < 60:
            raise Failure(f"{name} keeps dying. The log above has the cause; nothing committed is lost.")
        log.warning("%s ended with status %s. Starting it again.", name, process.exitcode)
        self._retire(name, restarts=1)
        self._report(name, Status())
        self._start(name)


class _Uplink:
    """A task's end of the pipe, which its threads share."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._sending = pipe, threading.Lock()
        self.is_stopping = False
        threading.Thread(target=self._await_stop, daemon=True).start()

    def put_nowait(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._pipe.send(message)

    def _await_stop(self) -> None:
        with suppress(EOFError, OSError):  # A supervisor that was killed stops its tasks too.
            self._pipe.recv()
        self.is_stopping = True


def _work(task: Task, pipe: Connection) -> None:
    # A terminal or systemd signals the whole group, and the supervisor passes it on.
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    uplink = _Uplink(pipe)
    handler = logging.handlers.QueueHandler(uplink)  # type: ignore[arg-type]  # It only ever puts.
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[handler])
    try:
        task(lambda: uplink.is_stopping, uplink.put_nowait)
    except Failure as failure:
        uplink.put_nowait(failure)
