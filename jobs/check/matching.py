"""Pairs the sampled actions with the sampled requests, and knows which actions the sample can judge."""

from bisect import bisect
from collections import defaultdict
from typing import NamedTuple

from jobs.check.survey import Survey
from jobs.sampling.sample import quantile
from jobs.sampling.trial import Served
from pipeline.model import Action

_FEW = 20  # actions, too few for a share


class _Request(NamedTuple):
    time_ms: int
    partition: int
    served: Served


class Met(NamedTuple):
    """An action whose key a request has."""

    action: Action
    delay_ms: int
    has_item: bool
    is_together: bool  # in one partition


class Matching:
    def __init__(self, survey: Survey) -> None:
        self.job, self.samples = survey.job, survey.samples
        self.requests: dict[bytes, list[_Request]] = defaultdict(list)
        for row in survey.samples["features"].rows:
            if isinstance(row.value, Served) and row.time_ms is not None:
                self._add_request(_Request(row.time_ms, row.stretch.partition, row.value))
        self.met: list[Met] = []
        self.unmet: list[Action] = []
        for row in survey.samples["actions"].rows:
            if isinstance(row.value, Action):
                self._add_action(row.value, row.stretch.partition)

    def counts(self, delay_ms: int) -> bool:
        """Whether an action this long after its request makes a label or a correction."""
        rules = self.job.join
        return -rules.early_ms <= delay_ms <= (rules.correct_until_ms or rules.window_ms)

    def delays_ms(self, types: frozenset[int]) -> list[int]:
        """In order."""
        return sorted(met.delay_ms for met in self.met if met.has_item and met.action.type in types)

    def judged(self) -> tuple[list[Met], list[Action]] | None:
        """The actions whose requests, if they have any, are in the sample. None if these are too few."""
        features = self.samples["features"]
        if features.is_cut and features.end_ms is None:
            return None
        start_ms, end_ms = self._covered_ms()
        met = [met for met in self.met if start_ms <= met.action.time_ms <= end_ms]
        unmet = [action for action in self.unmet if start_ms <= action.time_ms <= end_ms]
        if len(met) + len(unmet) >= _FEW:
            return met, unmet
        return (self.met, self.unmet) if features.is_whole else None

    def _covered_ms(self) -> tuple[int, int]:
        features, rules = self.samples["features"], self.job.join
        times_ms, delays_ms = features.times_ms, sorted(met.delay_ms for met in self.met)
        start_ms, end_ms = times_ms[0] - rules.early_ms, times_ms[-1] + self.job.store.ttl_ms
        if features.start_ms is not None:
            # Actions go on arriving for requests before the sample. A short sample shows only short delays.
            seen_ms = quantile(delays_ms, 0.99) if delays_ms else rules.window_ms
            shows_tail = 2 * seen_ms < times_ms[-1] - features.start_ms
            start_ms = features.start_ms + (max(0, seen_ms) if shows_tail else rules.window_ms)
        if features.end_ms is not None:
            soonest_ms = min(0, quantile(delays_ms, 0.001)) if delays_ms else 0
            end_ms = features.end_ms + max(soonest_ms, -rules.early_ms)
        return start_ms, end_ms

    def _add_request(self, request: _Request) -> None:
        others = self.requests[request.served.key]
        at = bisect(others, request.time_ms, key=_time_of)
        neighbours = others[max(0, at - 1) : at + 1]
        if all(abs(request.time_ms - other.time_ms) > self.job.store.ttl_ms for other in neighbours):
            others.insert(at, request)

    def _add_action(self, action: Action, partition: int) -> None:
        if not (requests := self.requests.get(action.key)):
            self.unmet.append(action)
            return
        after = bisect(requests, action.time_ms, key=_time_of)
        near = [
            (action.time_ms - request.time_ms, request) for request in requests[max(0, after - 1) : after + 1]
        ]
        delay_ms, request = min(near, key=lambda pair: (not self.counts(pair[0]), abs(pair[0])))
        self.met.append(
            Met(action, delay_ms, action.item in request.served.items, partition == request.partition)
        )


def _time_of(request: _Request) -> int:
    return request.time_ms
