"""Notes how far a partition's store is complete, so that a restart replays little."""

from collections.abc import Callable
from concurrent.futures import Executor, Future

from pipeline.model import Side
from pipeline.worker.local import LocalPartition

_EVERY_S = 2.0


class Checkpoints:
    """The records must be durable first. A thread waits for that, so that no partition has to."""

    def __init__(self, executor: Executor, monotonic: Callable[[], float]) -> None:
        self._executor, self._monotonic = executor, monotonic
        self._pending: tuple[Future[None], LocalPartition, dict[Side, int]] | None = None
        self._begun_s = monotonic()

    @property
    def is_busy(self) -> bool:
        return self._pending is not None

    def begin(self, local: LocalPartition, offsets: dict[Side, int], now: bool = False) -> None:
        """Does nothing while the last one is recent or unfinished, unless `now`."""
        if now or (self._monotonic() - self._begun_s >= _EVERY_S and offsets != local.checkpoint.offsets):
            self.settle(block=now)
            if self._pending is None:
                self._pending = (self._executor.submit(local.requests.flush), local, dict(offsets))
                self._begun_s = self._monotonic()

    def settle(self, block: bool = False) -> None:
        if self._pending and (block or self._pending[0].done()):
            (flushed, local, offsets), self._pending = self._pending, None
            flushed.result()
            local.save(offsets)

    def abandon(self) -> None:
        if self._pending:
            self._pending[0].exception()  # Waits, as the table may be dropped next.
            self._pending = None
