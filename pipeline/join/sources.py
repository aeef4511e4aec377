"""How far each partition of the users' own action log has come in one partition of the routed topic.

A router that restarts sends some actions again, and two may overlap for a while. Each sends a source's
actions in order and with no gap, so an action below its source's offset is one that has come already.
"""

from collections.abc import Mapping

from msgspec import Struct

from pipeline.join.clock import NEVER, Clock
from pipeline.routing.envelope import Heartbeat, Origin

_UNHEARD = -1


class Source(Struct):
    offset: int = _UNHEARD  # the next that has not come
    clock_ms: int = NEVER
    last_ms: int = NEVER


class Sources(Struct):
    each: list[Source] = []

    def is_new(self, origin: Origin) -> bool:
        self.expect(origin.partition + 1)
        source = self.each[origin.partition]
        if origin.offset < source.offset:
            return False
        source.offset = origin.offset + 1
        return True

    def hear(self, heartbeat: Heartbeat) -> int:
        """Returns the time before which actions may be missing, as the router has skipped them."""
        self.expect(heartbeat.sources)
        whole_from_ms = NEVER
        for mark in heartbeat.marks:
            self.expect(mark.partition + 1)
            source = self.each[mark.partition]
            if mark.offset > source.offset:
                whole_from_ms = max(whole_from_ms, mark.whole_from_ms)
                source.offset = mark.offset
            if mark.offset == source.offset and mark.last_ms != NEVER:
                source.last_ms = mark.last_ms
            source.clock_ms = max(source.clock_ms, mark.clock_ms)
        return whole_from_ms

    def expect(self, count: int) -> None:
        if count > len(self.each):
            self.each += [Source() for _ in range(count - len(self.each))]

    @property
    def newest_ms(self) -> int:
        return max((source.clock_ms for source in self.each), default=NEVER)

    def at_end(self, ends: Mapping[int, int]) -> set[int]:
        self.expect(len(ends))
        return {partition for partition, end in ends.items() if self.each[partition].offset >= end}

    def lag(self, ends: Mapping[int, int]) -> int:
        offsets = {partition: source.offset for partition, source in enumerate(self.each)}
        return sum(max(0, end - max(0, offsets.get(partition, 0))) for partition, end in ends.items())

    def catch_up(self, idle: set[int], time_ms: int) -> None:
        """A source with nothing to read must not hold back the others."""
        for partition in idle:
            self.each[partition].clock_ms = max(self.each[partition].clock_ms, time_ms)

    def move(self, clock: Clock) -> None:
        """The sources are read at different speeds, so the log has come only as far as the slowest."""
        if self.each:
            clock.raise_to(min(source.clock_ms for source in self.each))
            clock.last_ms = max(source.last_ms for source in self.each)
