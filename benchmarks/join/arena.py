"""One trial at a time, each on the same footing."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from confluent_kafka.admin import AdminClient

from benchmarks.join.cells import Cell
from benchmarks.join.check import WrongOutput, check_copy, check_examples, read_examples
from benchmarks.join.contestants import Contestant, Trial
from benchmarks.join.measure import Failed, Running, launch, measure
from benchmarks.join.workload import GIB, JOBS, Workload
from devtools.kafka import Broker


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fifojoin-bench-") as folder:
        yield Path(folder)


class Arena:
    def __init__(self, broker: Broker, limit_s: float) -> None:
        self._broker, self._limit_s = broker, limit_s
        self._residents: dict[Contestant, tuple[Running, ExitStack]] = {}
        self.practised: dict[Contestant, set[str]] = {}  # the kinds of record that each JVM has joined

    def trial(
        self, contestant: Contestant, cell: Cell, workload: Workload, check: bool = True
    ) -> dict[str, Any]:
        """Its cost and the number of examples, or its error."""
        result: dict[str, Any] = {"contestant": contestant.spec}
        folders = (f"{workload.features_topic}-{n}" for n in range(workload.shape.partitions))
        segments = [path for name in folders for path in (self._broker.data_folder / name).glob("*.log")]
        log_bytes = sum(segment.stat().st_size for segment in segments)
        with scratch_folder() as folder:
            trial = Trial(self._broker.address, workload, JOBS[cell.job], cell.workers, folder)

            def outputs() -> list[Path]:
                return contestant.outputs(folder)

            self._settle(segments)
            try:
                with self._run(contestant, trial) as (running, is_done):
                    cost = measure(running, self._broker.pid, log_bytes, outputs, is_done, self._limit_s)
                result |= asdict(cost)
                if check and contestant.name == "bare":
                    result["written"] = check_copy(outputs(), workload)
                elif check:
                    result["written"] = check_examples(read_examples(outputs()), workload, trial.job)
            except (Failed, WrongOutput) as error:
                result["error"] = str(error)
                self._dismiss(contestant)
        self.delete_topics(keep=("timed-", "warm-up-"))
        return result

    def delete_topics(self, keep: tuple[str, ...]) -> None:
        for topic in AdminClient({"bootstrap.servers": self._broker.address}).list_topics(timeout=60).topics:
            if not topic.startswith(("__", *keep)):
                self._broker.delete_topic(topic)

    def close(self) -> None:
        for contestant in list(self._residents):
            self._dismiss(contestant)

    @contextmanager
    def _run(self, contestant: Contestant, trial: Trial) -> Iterator[tuple[Running, Callable[[], bool]]]:
        if not contestant.is_resident:
            with launch(contestant.command(trial), trial.folder) as running:
                yield running, running.has_ended
            return
        if contestant not in self._residents:
            stay = ExitStack()
            home = stay.enter_context(scratch_folder())
            self._residents[contestant] = (stay.enter_context(launch(contestant.program(), home)), stay)
        running, _ = self._residents[contestant]
        running.tell(str(contestant.write_task(trial)))
        try:
            yield running, (trial.folder / "done").exists
        except BaseException:
            self._dismiss(contestant)  # Before its folder goes.
            raise
        running.wait_until_idle()
        self.practised.setdefault(contestant, set()).add(trial.workload.shape.kind)

    def _dismiss(self, contestant: Contestant) -> None:
        self.practised.pop(contestant, None)
        if resident := self._residents.pop(contestant, None):
            resident[1].close()

    def _settle(self, segments: Sequence[Path]) -> None:
        """Leaves nothing to write back, and the features in the page cache, whoever ran before."""
        os.sync()
        with Path(os.devnull).open("wb") as nowhere:
            for path in segments:
                with path.open("rb") as segment:
                    while os.sendfile(nowhere.fileno(), segment.fileno(), None, GIB):
                        pass
