"""Finds the key and the two times: values that meet across the logs, with the action soon after."""

import math
import random
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

from jobs.init.columns import Column
from jobs.init.logs import SampledLog
from jobs.init.times import Timing, timings_of
from jobs.init.wishes import Wishes, flag_of
from jobs.sampling.sample import quantile
from jobs.sampling.wording import moment, plain, share
from pipeline.errors import Failure
from pipeline.model import SIDES, Side

_REQUEST_WORDS = {"request", "req", "impression", "imp", "trace", "auction", "response", "rid", "search"}
_USER_WORDS = {"user", "userid", "uid", "customer", "member", "visitor", "device", "session"}
_LEAST_UNIQUE = 0.5
_MOST_MEETINGS = 12
_TIMED_PAIRS = 300
_SKEW_MS = 60_000

Pair = tuple[int, int]  # the rows of a request and of one of its actions


@dataclass(eq=False)
class Meeting:
    """A column of each log, with values in common."""

    features: Column
    actions: Column
    common: int

    @property
    def uniqueness(self) -> float:
        return len(self.features.distinct) / len(self.features.ids)

    @property
    def promise(self) -> float:
        alike = self.features.words == self.actions.words
        named = bool(self.features.words & _REQUEST_WORDS) - 2 * bool(self.features.words & _USER_WORDS)
        # Of two places with the same values, a field is taken, as it works for files too.
        fields = sum(column.kind == "field" for column in (self.features, self.actions))
        met = self.common**2 / len(self.actions.distinct)
        return self.uniqueness**2 * met * (2 + alike / 2 + named / 2 + fields)

    @cached_property
    def pairs(self) -> list[Pair]:
        first = {text: row for row, text in reversed(self.features.ids.items())}
        return [(first[text], row) for row, text in self.actions.ids.items() if text in first]


@dataclass
class Link:
    meeting: Meeting
    timings: dict[Side, Timing]
    rival: Meeting | None = None  # fits about as well

    def key(self, side: Side) -> Column:
        return self.meeting.features if side == "features" else self.meeting.actions

    def delays_ms(self, pairs: list[Pair]) -> list[int]:
        """In order."""
        requested, acted = self.timings["features"].at, self.timings["actions"].at
        times = ((requested(request), acted(action)) for request, action in pairs)
        return sorted(later - first for first, later in times if first is not None and later is not None)

    @cached_property
    def _some_pairs(self) -> list[Pair]:
        return self.meeting.pairs[:: -(-len(self.meeting.pairs) // _TIMED_PAIRS)]

    @cached_property
    def fit(self) -> float:
        """Higher where the times have likely names, and actions follow their requests closely."""
        if not (delays_ms := self.delays_ms(self._some_pairs)):
            return -math.inf
        in_order = sum(delay_ms >= -_SKEW_MS for delay_ms in delays_ms) / len(delays_ms)
        is_copy = delays_ms[0] == delays_ms[-1] == 0  # An action may repeat its request's time.
        closeness = -math.log10(max(_SKEW_MS, _typical(delays_ms)))
        return 3 * in_order + closeness + 1.5 * sum(t.rank for t in self.timings.values()) - 5 * is_copy

    @cached_property
    def closeness(self) -> float:
        """0 where an action is no closer in time to its request than to any other, and 1 at best."""
        requests, actions = map(list, zip(*self._some_pairs, strict=True))
        random.Random(0).shuffle(actions)
        own_ms = _typical(self.delays_ms(self._some_pairs))
        chance_ms = _typical(self.delays_ms(list(zip(requests, actions, strict=True))))
        return 1 - min(1, own_ms / max(1, chance_ms))

    @property
    def score(self) -> float:
        return self.meeting.promise * (0.1 + self.closeness)

    @property
    def is_chance(self) -> bool:
        """Small numbers meet whatever they count, so the names or the times must agree too."""
        features, actions = self.meeting.features, self.meeting.actions
        is_small = all(len(text) < 8 and text.isdigit() for text in features.distinct & actions.distinct)
        is_named = features.words == actions.words or features.kind == "message"
        return is_small and not is_named and self.closeness < 0.5


def _typical(delays_ms: list[int]) -> int:
    return quantile(sorted(map(abs, delays_ms)), 0.5) if delays_ms else 0


def find_link(logs: Mapping[Side, SampledLog], wishes: Wishes) -> Link:
    timings = {side: timings_of(side, logs[side].columns, wishes) for side in SIDES}
    features, actions = (_key_candidates(logs[side], timings[side], wishes) for side in SIDES)
    meetings = [
        Meeting(one, other, common)
        for one, other in product(features, actions)
        if (common := len(one.distinct & other.distinct))
    ]
    meetings.sort(key=lambda meeting: -meeting.promise)
    usable = [m for m in meetings if m.uniqueness >= _LEAST_UNIQUE or wishes.keys["features"]]
    links = [
        max(
            (Link(meeting, dict(zip(SIDES, both, strict=True))) for both in product(*timings.values())),
            key=lambda link: link.fit,
        )
        for meeting in usable[:_MOST_MEETINGS]
    ]
    links.sort(key=lambda link: -link.score)
    proven = [link for link in links if all(wishes.keys.values()) or not link.is_chance]
    if not proven:
        repeating = [m for m in meetings if m not in usable and m.features.words == m.actions.words]
        if repeating:
            raise _repeats(repeating[0])
        raise _unproven(links[0].meeting) if links else _no_key(logs, timings, wishes)
    link, *others = proven
    link.rival = next((other.meeting for other in others if _are_rivals(link, other)), None)
    for timing in link.timings.values():
        timing.require_settled()
    return link


def _are_rivals(best: Link, other: Link) -> bool:
    """In a short sample no user comes twice, so a user's id meets as well as a request's."""
    own, its = best.meeting.features, other.meeting.features
    is_settled = own.words & _REQUEST_WORDS or its.words & _USER_WORDS
    return not is_settled and own.distinct != its.distinct and other.score > 0.7 * best.score


def _key_candidates(log: SampledLog, timings: list[Timing], wishes: Wishes) -> list[Column]:
    if named := wishes.keys[log.side]:
        return [log.columns.named(named, flag_of(log.side, "key"))]
    times = [timing.column for timing in timings if timing.rank]
    return [
        column
        for column in log.columns.common(0.3, log.columns.key)
        if column not in times and len(column.ids) >= 0.3 * log.columns.count and not _is_measure(column)
    ]


def _is_measure(column: Column) -> bool:
    """Fractions, which a CSV file has as text."""
    return all(re.fullmatch(r"-?[0-9]+\.[0-9]+", text) for text in islice(column.ids.values(), 20))


def _repeats(meeting: Meeting) -> Failure:
    title = meeting.features.title
    return Failure(
        f"The logs meet on {title}, but {share(1 - meeting.uniqueness, 1)} of the feature records repeat an "
        "earlier one's value, and only the first record with a key counts.\n"
        "Log one record a request, with its items in a list, or give each record an id that its actions "
        "carry. To use this key all the same, name it with --key."
    )


def _unproven(meeting: Meeting) -> Failure:
    names = [shlex.quote(plain(column.name)) for column in (meeting.features, meeting.actions)]
    return Failure(
        f"The features' {meeting.features.title} and the actions' {meeting.actions.title} share "
        f"{meeting.common:,} values, but small numbers do that by chance, and their times are not close.\n"
        f"If they are the key, give --key {names[0]} --action-key {names[1]}. If not, name the right ones."
    )


def _no_key(logs: Mapping[Side, SampledLog], timings: Mapping[Side, list[Timing]], wishes: Wishes) -> Failure:
    lines = ["No field that identifies a feature record has its values in the actions. The samples:"]
    for side, log in logs.items():
        times_ms = sorted(filter(None, map(timings[side][0].at, range(log.columns.count)))) or [0]
        lines.append(
            f"  {side}: {log.columns.count:,}, from {moment(times_ms[0])} to {moment(times_ms[-1])} UTC"
        )
    more = ", or sample more with --records N" if any(log.sample.is_cut for log in logs.values()) else ""
    named = (
        "Check --key and --action-key" if any(wishes.keys.values()) else "Name it with --key and --action-key"
    )
    return Failure(
        "\n".join([*lines, f"Both logs must carry the same request id, spelled alike. {named}{more}."])
    )
