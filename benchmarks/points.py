"""Seeded metrics of a fleet: each host reports a gauge and a counter every ten seconds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

START_S = 1_767_225_600
STEP_S = 10

Host = tuple[str, str, str]  # its name, region and service


@dataclass(frozen=True)
class Fleet:
    host_count: int
    steps: int
    decimals: int | None = 2  # None leaves the gauge at full precision

    @property
    def count(self) -> int:
        return self.host_count * self.steps

    @property
    def hosts(self) -> list[Host]:
        """Regions and services are drawn at random, so that neither is in the order of the names."""
        dice = np.random.default_rng(self.host_count)
        return [(f"h{n}", f"r{dice.integers(10)}", f"s{dice.integers(20)}") for n in range(self.host_count)]

    def readings(self) -> Iterator[tuple[int, list[float], list[int]]]:
        """Each time in seconds, with the hosts' usage, which walks at random, and their requests so far."""
        dice = np.random.default_rng(self.count)
        usage, requests = dice.uniform(0, 100, self.host_count), np.zeros(self.host_count, np.int64)
        rates = dice.lognormal(5, 1, self.host_count)
        for step in range(self.steps):
            usage = 100 - abs(100 - abs(usage + dice.normal(0, 1, self.host_count)))
            requests += dice.poisson(rates)
            shown = usage if self.decimals is None else usage.round(self.decimals)
            yield START_S + step * STEP_S, shown.tolist(), requests.tolist()

    def lines(self) -> Iterator[str]:
        """Line protocol, in one piece for each time."""
        heads = [f"cpu,host={host},region={region},service={service}" for host, region, service in self.hosts]
        for time_s, usages, counts in self.readings():
            rows = zip(heads, usages, counts, strict=True)
            yield "".join(
                [f"{head} usage={usage},requests={count}i {time_s}\n" for head, usage, count in rows]
            )
