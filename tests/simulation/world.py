"""Real workers, stores and commit logs on a simulated Kafka, under faults that one seed decides."""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import replace
from random import Random
from unittest.mock import patch

from pipeline.output.bucket import Folder
from pipeline.output.entry import Inputs
from pipeline.output.files import FileDestination
from pipeline.records import formats_for
from pipeline.worker.holdings import Holdings
from pipeline.worker.local import LocalStore
from pipeline.worker.loop import Loop
from pipeline.worker.partition import Shared
from pipeline.worker.plan import Plan
from tests.simulation import fakes
from tests.simulation.scenario import PARTITIONS, START_MS, TRAFFIC_MS, make_scenario

_NAMES = ("a", "b", "c")


class Worker:
    def __init__(self, world, name, plan):
        self._world, self.name, self.is_paused = world, name, False
        self._store = LocalStore(world.job, world.folder / name, buffer_bytes=256 * 1024, file_bytes=8192)
        self._executor, group = fakes.Executor(), fakes.Group(world, name)
        bucket = fakes.FaultyBucket(Folder(world.folder / "out"), self._interrupt)
        shared = Shared(world.job, world.formats, self._store, self._executor, _source, world.time.monotonic)
        readers = iter(fakes.Reader(world, side) for side in ("features", "actions"))
        with patch("pipeline.worker.intake.Reader", lambda *_: next(readers)):
            self.holdings = Holdings(
                plan, shared, world.kafka, FileDestination(world.job.output, bucket, 2), group
            )
        self._loop = Loop(plan, shared, world.kafka, group, fakes.Probe(world), self.holdings)

    def step(self):
        stops = iter([False, True])
        self._loop.run(lambda: next(stops), lambda status: None)
        tasks, self._executor.tasks = self._executor.tasks, []
        for task in tasks:
            if self._world.strikes(0.3):
                self._executor.tasks.append(task)
            else:
                task.run()

    def die(self):
        """The store keeps all that was put, as after SIGKILL. Nothing else is tidied."""
        self._store.close()

    def _interrupt(self, call):
        world = self._world
        odds = 0.012 if call in ("create", "move") else 0.001
        if world.strikes(odds):
            raise fakes.Killed
        if world.strikes(odds):
            raise OSError("no reply")
        if world.strikes(odds):
            world.pause(self)


def _source(side, partition, offset):
    return {"topic": side, "partition": partition, "offset": offset}


class World:
    def __init__(self, seed, folder):
        self.random, self.folder = Random(seed), folder
        self.scenario = make_scenario(self.random, folder)
        self.job = self.scenario.job
        self.formats = formats_for(self.job)
        self.time = fakes.Time(START_MS + self.random.choice([-5000, -5000, 20_000, 60_000]))
        self.kafka = fakes.Kafka(self.scenario.logs, self.time)
        self.members, self.assignees = list(_NAMES), {}
        self.marked = {}  # each folder's files, when it was first seen with _SUCCESS
        self._plan = Plan(self.job, Inputs(PARTITIONS, "f", "a"), is_new=False)
        self._workers = {}
        self._has_faults = True
        self._end_ms = max(self.time.now_ms + 40_000, START_MS + TRAFFIC_MS + 10_000)

    def strikes(self, odds):
        return self._has_faults and self.random.random() < odds

    def run(self):
        with ExitStack() as cleanup:
            for module in ("loop", "holdings"):
                cleanup.enter_context(patch(f"pipeline.worker.{module}.time", self.time))
            cleanup.enter_context(patch("pipeline.join.core._STEP_ROWS", self.random.choice([1, 4, 256])))
            cleanup.enter_context(patch("pipeline.join.recent_keys._GENERATION_KEYS", 3))
            cleanup.callback(lambda: [self._kill(name) for name in list(self._workers)])
            self._rebalance()
            while self.time.now_ms < self._end_ms:
                self._tick()
            self._finish()

    def pause(self, worker):
        """The others go on, and usually get its partitions."""
        worker.is_paused = True
        if self.strikes(0.8):
            self._rebalance(without=worker.name)
        for _ in range(self.random.choice([3, 12, 50])):
            if self.time.now_ms < self._end_ms:
                self._tick()
        worker.is_paused = False

    def _tick(self):
        self.time.now_ms += self.random.randrange(100, 1200)
        if self.strikes(0.04):
            self._rebalance()
        for name in _NAMES:
            worker = self._workers.get(name)
            if worker is None and name in self.assignees.values() and self.strikes(0.5):
                self._workers[name] = Worker(self, name, self._plan)
            elif worker and not worker.is_paused:
                try:
                    self._act(worker)
                except fakes.Killed:
                    self._kill(name)
        self.note_marks()

    def _act(self, worker):
        if self.strikes(0.008):
            raise fakes.Killed
        if self.strikes(0.003):
            worker.holdings.release_all()
            raise fakes.Killed
        if self.strikes(0.01):
            self.pause(worker)
        worker.step()

    def _kill(self, name):
        self._workers.pop(name).die()
        disk, backup = self.folder / name, self.folder / f"{name}-backup"
        if self.strikes(0.3):
            shutil.rmtree(disk)
            with suppress(FileNotFoundError):  # Either empty, or back as it was long ago.
                backup.rename(disk)
        elif not backup.exists() and self.strikes(0.2):
            shutil.copytree(disk, backup)

    def _rebalance(self, without=None):
        self.members = [name for name in _NAMES if name != without]
        self.assignees = {number: self.random.choice(self.members) for number in range(PARTITIONS)}

    def _finish(self):
        for name in list(self._workers):
            self._kill(name)
        self._has_faults = False
        self.time.now_ms += 600_000
        name = self.random.choice(_NAMES)
        self.assignees = dict.fromkeys(range(PARTITIONS), name)
        plan = replace(self._plan, ends=self.kafka.ends(), close_windows=True)
        worker = self._workers[name] = Worker(self, name, plan)
        for _ in range(2000):
            self.time.now_ms += 100
            worker.step()
            if worker.holdings.is_done():
                return
        raise AssertionError("the last worker never finished")

    def note_marks(self):
        for hour in ("hour=00", "hour=01"):
            folder = self.folder / "out/examples/date=2026-01-01" / hour
            if folder not in self.marked and (folder / "_SUCCESS").exists():
                self.marked[folder] = sorted(folder.iterdir())
