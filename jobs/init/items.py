"""Finds a request's list of items: the one in which its actions' items are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jobs.init.columns import Column, Columns, id_text
from jobs.init.keys import Link, Pair
from jobs.init.logs import SampledLog
from jobs.init.wishes import Wishes
from jobs.sampling.contents import flatten
from pipeline.errors import Failure
from pipeline.model import Side
from pipeline.records.fields import lookup

_TRIED_PAIRS = 300
_MOST_ITEMS = 50_000
_PAST_WORDS = {"history", "hist", "recent", "past", "previous", "prev", "last", "viewed", "clicked", "seq"}


@dataclass
class Items:
    listed: Column
    key: str | None  # within an item, where the items are objects
    acted_on: Column
    found: float = 0.0  # the share of the actions whose item is in their request's list

    def elements(self, row: int) -> list[Any]:
        value = self.listed.values.get(row, [])
        return value if type(value) is list else [value]  # An Example's list of one is its value.

    def id_of(self, element: Any) -> str | None:
        if self.key is None:
            return id_text(element)
        return id_text(lookup(element, self.key)) if type(element) is dict else None

    def share_found(self, pairs: list[Pair]) -> float:
        wanted = [
            (request, self.acted_on.ids[action]) for request, action in pairs if action in self.acted_on.ids
        ]
        hits = sum(item in map(self.id_of, self.elements(request)) for request, item in wanted)
        return hits / len(wanted) if wanted else 0

    def objects(self) -> tuple[Columns, list[tuple[int, str | None]]]:
        """The items' own fields, and for each of their rows the request's row and the item's id."""
        objects: list[tuple[int, Any]] = []
        for row in self.listed.values:
            objects += [(row, element) for element in self.elements(row) if type(element) is dict]
            if len(objects) > _MOST_ITEMS:
                break
        return Columns(item for _, item in objects), [(row, self.id_of(item)) for row, item in objects]


def find_items(logs: Mapping[Side, SampledLog], link: Link, wishes: Wishes) -> Items | None:
    if wishes.items == "":
        return None
    features, actions = logs["features"].columns, logs["actions"].columns
    pairs = link.meeting.pairs[:: -(-len(link.meeting.pairs) // _TRIED_PAIRS)]
    lists = [features.named(wishes.items, "--items")] if wishes.items else features.fields.values()
    taken = (link.key("actions"), link.timings["actions"].column)
    named = [actions.named(wishes.item, "--item")] if wishes.item else None
    singles = named or [column for column in actions.fields.values() if column.ids and column not in taken]
    is_asked = bool(wishes.items or wishes.item or wishes.item_key)
    candidates = []
    for column in lists:
        for key, ids in _ids_within(column, pairs, wishes.item_key).items():
            for acted_on in singles:
                if not ids.isdisjoint(acted_on.distinct):
                    items = Items(column, key, acted_on)
                    items.found = items.share_found(pairs)
                    candidates += [items] if items.found and (is_asked or _is_likely(items, pairs)) else []
    if is_asked and not candidates:
        raise Failure(
            "No action names an item that is in its request's list.\n"
            "Check --items (the list), --item-key (the id within an item) and --item (the action's field)."
        )
    return max(candidates, key=_rank, default=None)


def _ids_within(column: Column, pairs: list[Pair], wanted_key: str | None) -> dict[str | None, set[str]]:
    """The values in the column's lists: under None, or under each field of its objects."""
    ids: dict[str | None, set[str]] = {}
    for row in {request for request, _ in pairs}:
        for element in value if type(value := column.values.get(row)) is list else ():
            for key, part in flatten(element).items() if type(element) is dict else [(None, element)]:
                if (text := id_text(part)) and wanted_key in (None, key):
                    ids.setdefault(key, set()).add(text)
    return ids


def _is_likely(items: Items, pairs: list[Pair]) -> bool:
    """Small numbers and categories are in any request's list, so names or a comparison must speak for it."""
    if items.found < 0.6 or items.listed.words & _PAST_WORDS:
        return False
    if items.acted_on.is_named_id or "item" in items.acted_on.words:
        return True
    others = [(request, pairs[at - len(pairs) // 2][1]) for at, (request, _) in enumerate(pairs)]
    return items.found - items.share_found(others) > 0.5 and len(items.acted_on.distinct) > 20


def _rank(items: Items) -> tuple[float, int]:
    names = items.acted_on.is_named_id + Column(items.key or items.listed.name).is_named_id
    return round(items.found, 1) + names / 10, len(items.acted_on.distinct)
