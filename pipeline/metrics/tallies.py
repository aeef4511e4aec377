"""Counts that belong to this process and to no commit. They reach the metrics with a worker's status."""

from bisect import bisect_left
from collections import Counter

TALLIES: Counter[str] = Counter()


class Histogram:
    """Costs a tenth of prometheus_client's, which takes a lock, and its counts add up across processes."""

    def __init__(self, name: str, *bounds_s: float) -> None:
        self.bounds_s = bounds_s
        self.buckets = [f"{name}.{index}" for index in range(len(bounds_s) + 1)]
        self.sum_us = f"{name}.sum_us"

    def observe(self, seconds: float, count: int = 1) -> None:
        TALLIES[self.buckets[bisect_left(self.bounds_s, seconds)]] += count
        if seconds > 0:  # Prometheus takes a sum that falls for a restart.
            TALLIES[self.sum_us] += int(seconds * count * 1e6)


_MINUTES = (60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 6 * 3600, 86_400, 7 * 86_400)

ACTION_DELAY = Histogram("action_delay", 0, 1, 2, 5, 10, 30, *_MINUTES)
EXAMPLE_AGE = Histogram("example_age", 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, *_MINUTES)
COMMIT_DURATION = Histogram("commit", 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
LOOKUP_DURATION = Histogram("lookup", 1e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25)
