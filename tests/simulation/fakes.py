"""Stand-ins for Kafka, time and threads, all driven by the simulation's one source of chance."""

from concurrent.futures import Future

from pipeline.join.position import Position
from pipeline.kafka.cluster import Member
from pipeline.kafka.reader import Batch
from pipeline.model import SIDES, Record
from pipeline.worker.probe import Answer
from tests.simulation.scenario import PARTITIONS


class Killed(BaseException):
    """Unwinds a worker that dies in the middle of something."""


class Time:
    def __init__(self, now_ms):
        self.now_ms = now_ms

    def monotonic(self):
        return self.now_ms / 1000

    def time_ns(self):
        return self.now_ms * 10**6


class Kafka:
    def __init__(self, logs, time):
        self._logs, self._time = logs, time
        self.names = {side: side for side in SIDES}

    def records(self, side, partition, start):
        return [
            Record(logged.offset, logged.arrival_ms, None, logged.payload)
            for logged in self._logs[side, partition]
            if logged.offset >= start and logged.arrival_ms <= self._time.now_ms
        ]

    def end(self, side, partition):
        log = reversed(self._logs[side, partition])
        return next((logged.offset + 1 for logged in log if logged.arrival_ms <= self._time.now_ms), 0)

    def ends(self):
        return {side: {number: self.end(side, number) for number in range(PARTITIONS)} for side in SIDES}

    def start(self, partition):
        return Position.start()

    def unrouted(self):
        return self


class Reader:
    """Brings batches of any size, and now and then stalls, so that either log can run far ahead."""

    def __init__(self, world, side):
        self._world, self._side, self._offsets, self._stalled = world, side, {}, 0

    def start(self, partition, offset):
        self._offsets[partition] = offset

    def stop(self, partition):
        del self._offsets[partition]

    def poll(self, wait_s):
        random, kafka, batches = self._world.random, self._world.kafka, {}
        self._stalled = max(self._stalled - 1, random.randrange(30) if self._world.strikes(0.02) else 0)
        for partition, offset in {} if self._stalled else self._offsets.items():
            if records := kafka.records(self._side, partition, offset)[: random.choice([1, 3, 10, 100])]:
                end = self._offsets[partition] = records[-1].offset + 1
                batches[partition] = Batch(records, end if end == kafka.end(self._side, partition) else None)
        return batches

    def close(self):
        pass


class Group:
    """A member's view, which lags behind the real assignment."""

    def __init__(self, world, member_id):
        self._world, self.member_id = world, member_id
        self.partitions, self.has_joined = set(), False

    def poll(self):
        if self._world.strikes(0.4):
            return set()
        before, self.has_joined = self.partitions, True
        self.partitions = {
            number for number, owner in self._world.assignees.items() if owner == self.member_id
        }
        return before - self.partitions if self._world.strikes(0.3) else set()

    def report(self, offsets):
        pass


class Probe:
    def __init__(self, world):
        self._world = world

    def poll(self, tails_of, own):
        world = self._world
        if world.strikes(0.02):
            raise OSError("the broker is away")
        tails = [
            (side, number, record)
            for side in sorted(tails_of)
            for number in range(PARTITIONS)
            if number not in own
            for record in world.kafka.records(side, number, 0)[-1:]
        ]
        members = [
            Member(
                name, "host", frozenset(number for number, owner in world.assignees.items() if owner == name)
            )
            for name in world.members
        ]
        members = members if world.job.store.standbys else None
        return Answer(world.time.monotonic(), world.kafka.ends(), tails, members, {}, {})


class Task(Future):
    """Runs when the simulation says so, or when someone waits for it."""

    def __init__(self, work):
        super().__init__()
        self._work = work

    def run(self):
        if not self.done():
            try:
                self.set_result(self._work())
            except Exception as error:
                self.set_exception(error)

    def result(self, timeout=None):
        self.run()
        return super().result()

    def exception(self, timeout=None):
        self.run()
        return super().exception()


class Executor:
    def __init__(self):
        self.tasks = []

    def submit(self, work):
        self.tasks.append(Task(work))
        return self.tasks[-1]


class FaultyBucket:
    """The real folder. Around each call the worker may pause or die, and the request or its reply be lost."""

    def __init__(self, folder, interrupt):
        self._folder, self._interrupt = folder, interrupt
        self.root, self.spool = folder.root, folder.spool

    def move(self, moves):
        for move in moves:
            self.__getattr__("move")([move])

    def __getattr__(self, name):
        def call(*arguments):
            self._interrupt(name)
            result = getattr(self._folder, name)(*arguments)
            self._interrupt(name)
            return result

        return call
