"""Simulated users who click on recommendations by a hidden rule, and the two logs that they leave."""

import base64
import math
import random
import time
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from pipeline.model import Side

_USERS, _ITEMS = 2000, 300
_DEVICES = {"phone": 0.3, "tablet": 0.0, "desktop": -0.5}
_CATEGORIES = ("books", "games", "garden", "music", "shoes", "tools")


@dataclass(frozen=True)
class Scenario:
    requests: int
    span_s: float = 3 * 3600  # The traffic ends now, and began this long ago.
    mean_delay_s: float = 20  # of a click, exponentially distributed
    max_delay_s: float = 240
    appeal: float = -2.6  # the log odds of a click, before the user and the item are known
    is_large: bool = True  # about 8 KB a record, rather than 200 bytes
    has_faults: bool = True  # a few records are sent twice, or cut short
    seed: int = 1


class Visit(NamedTuple):
    key: str
    time_ms: int
    user: int
    item: int
    device: str
    chance: float  # of a click, by the hidden rule
    click_ms: int | None


class Event(NamedTuple):
    """One record of a log. Its value is made only when it is sent."""

    time_ms: int
    side: Side
    visit: Visit
    fault: str = ""  # "repeat" or "cut"


class _User(NamedTuple):
    eagerness: float
    favourite: str
    vector: msgspec.Raw
    history: msgspec.Raw


class _Item(NamedTuple):
    quality: float
    category: str
    price: float


class Traffic:
    """Users and items are the same for every seed, so that a model can be tried on other visits."""

    def __init__(self, scenario: Scenario, end_ms: int | None = None) -> None:
        world, draw = random.Random(0), random.Random(scenario.seed)
        self.scenario = scenario
        self._items = [
            _Item(world.gauss(0, 0.7), world.choice(_CATEGORIES), round(world.lognormvariate(3, 0.8), 2))
            for _ in range(_ITEMS)
        ]
        directions = [world.gauss(0, 1) for _ in range(128 if scenario.is_large else 4)]
        self._users = [self._new_user(world, directions) for _ in range(_USERS)]
        self._trace = base64.b64encode(world.randbytes(2**16)).decode()
        end_ms = end_ms or time.time_ns() // 10**6 - round(scenario.max_delay_s * 1000)
        self.visits = self._visits(draw, end_ms)
        self.events = sorted(self._events(self.visits), key=lambda event: event.time_ms)

    def span(self, number: int) -> list[Event]:
        """The events of the Nth span since the epoch, in no order. Every process gets the same ones."""
        end_ms = round((number + 1) * self.scenario.span_s * 1000)
        return self._events(self._visits(random.Random(number), end_ms), number * self.scenario.requests)

    def counts(self) -> Counter[str]:
        """Of the events, by side and by fault, as in `features` and `features.cut`."""
        sides = Counter[str](event.side for event in self.events)
        return sides + Counter(f"{event.side}.{event.fault}" for event in self.events if event.fault)

    def value(self, event: Event) -> bytes:
        visit = event.visit
        if event.side == "actions":
            click = {
                "request_id": visit.key,
                "ts": visit.click_ms,
                "event": "click",
                "event_id": f"c-{visit.key}",
            }
            return msgspec.json.encode(click)
        record = self.features(visit)
        return record[:20] if event.fault == "cut" else record

    def features(self, visit: Visit) -> bytes:
        user, item = self._users[visit.user], self._items[visit.item]
        record: dict[str, object] = {
            "request_id": visit.key,
            "ts": visit.time_ms,
            "device": visit.device,
            "user": {"favourite": user.favourite, "vector": user.vector, "history": user.history},
            "item": {"id": f"item-{visit.item}", "category": item.category, "price": item.price},
        }
        if self.scenario.is_large:
            start = int(visit.key[:4], 16)
            record["ranker_trace"] = self._trace[start : start + 6500]
        return msgspec.json.encode(record)

    def _new_user(self, world: random.Random, directions: list[float]) -> _User:
        eagerness = world.gauss(0, 0.8)
        vector = [round(eagerness * direction + world.gauss(0, 0.5), 3) for direction in directions]
        history = world.choices(range(_ITEMS), k=len(directions))
        encoded = (msgspec.Raw(msgspec.json.encode(values)) for values in (vector, history))
        return _User(eagerness, world.choice(_CATEGORIES), *encoded)

    def _visits(self, draw: random.Random, end_ms: int) -> list[Visit]:
        count = self.scenario.requests
        step_ms = self.scenario.span_s * 1000 / count
        return [self._visit(draw, end_ms - round(left * step_ms)) for left in range(count, 0, -1)]

    def _visit(self, draw: random.Random, time_ms: int) -> Visit:
        scenario = self.scenario
        user, item, device = draw.randrange(_USERS), draw.randrange(_ITEMS), draw.choice([*_DEVICES])
        chance = _hidden_rule(self._users[user], self._items[item], device, scenario.appeal)
        click_ms = None
        if draw.random() < chance:
            reach = -math.expm1(-scenario.max_delay_s / scenario.mean_delay_s)
            click_ms = time_ms + round(-1000 * scenario.mean_delay_s * math.log1p(-reach * draw.random()))
        return Visit(f"{draw.getrandbits(64):016x}", time_ms, user, item, device, chance, click_ms)

    def _events(self, visits: list[Visit], first_index: int = 0) -> list[Event]:
        events = []
        for index, visit in enumerate(visits, first_index):
            has_fault = self.scenario.has_faults and index % 500 == 250
            events.append(Event(visit.time_ms, "features", visit))
            if has_fault:
                events.append(
                    Event(visit.time_ms, "features", visit, "cut" if index % 5000 == 250 else "repeat")
                )
            if visit.click_ms is not None:
                events.append(Event(visit.click_ms, "actions", visit))
                if self.scenario.has_faults and index % 50 == 0:
                    events.append(Event(visit.click_ms, "actions", visit, "repeat"))
        return events


def _hidden_rule(user: _User, item: _Item, device: str, appeal: float) -> float:
    odds = appeal + user.eagerness + item.quality + _DEVICES[device] - 0.6 * math.log(item.price / 20)
    return 1 / (1 + math.exp(-odds - (user.favourite == item.category)))
