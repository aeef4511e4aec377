"""What a worker of a routed job learns from the ends of the users' own action topic."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipeline.worker.partition import Partition


@dataclass
class _Sample:
    at_s: float
    newest_ms: int  # the fastest source's clock then
    offsets: dict[int, int]  # of the sources that have been at their end ever since


class IdleSources:
    """Lets a source with nothing to read follow the others. One that the router is behind on stays put."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._samples: dict[Partition, _Sample] = {}

    def update(
        self, ends: Mapping[int, int], asked_s: float, partitions: list[Partition], was_away: bool
    ) -> None:
        before, self._samples = {} if was_away else self._samples, {}
        for partition in partitions:
            position = partition.join.position
            sources = position.sources
            offsets = {source: sources.each[source].offset for source in sources.at_end(ends)}
            partition.awaits_router = len(offsets) < len(ends)
            if sample := before.get(partition):
                sample.offsets = dict(sample.offsets.items() & offsets.items())
                if asked_s - sample.at_s < self._settle_s:
                    self._samples[partition] = sample
                    continue
                sources.catch_up(set(sample.offsets), sample.newest_ms)
                sources.move(position.actions.clock)
            self._samples[partition] = _Sample(asked_s, sources.newest_ms, offsets)


def release_finished_sources(partition: Partition, ends: Mapping[int, int], started_ms: int) -> None:
    """For a run that stops at the end. What a source gets later is newer than all that was there."""
    position = partition.join.position
    partition.awaits_router = False
    position.sources.catch_up(position.sources.at_end(ends), min(position.sources.newest_ms, started_ms))
    position.sources.move(position.actions.clock)
