"""Seeded requests and clicks, and the examples that a join must make of them."""

import base64
import random
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from benchmarks.features.contest import expect
from benchmarks.join import tf_example

WINDOW_MS = 15 * 60_000
_START_MS = 1_735_689_600_000  # 2025-01-01
_SPAN_MS = 2 * 3_600_000
_CLICKED = 0.12
_COUNTRIES = ["br", "de", "in", "jp", "ng", "us"]

FIELDS = {
    "user": "string",
    "country": "string",
    "age": "int",
    "score": "float",
    "history": "int",
    "embedding": "float",
}
ITEM_FIELDS = {"price": "float", "rank": "int"}

Fields = dict[str, Any]


class Traffic:
    """Requests of about 400 bytes as JSON, in the order of time. One in eight gets a click in its window."""

    def __init__(self, count: int, items: int = 0, blob_bytes: int = 0) -> None:
        self.count, self.items = count, items
        self.types = FIELDS | ({"blob": "string"} if blob_bytes else {})
        rng, dice = np.random.default_rng(count), random.Random(count)
        histories = rng.integers(10**6, size=(count, 20)).tolist()
        embeddings = (rng.normal(size=(count, 16)).round(4) + 0.0).tolist()  # DuckDB reads -0.0 as 0.0.
        self.requests: list[Fields] = []
        self.actions: list[Fields] = []
        for serial in range(count):
            request: Fields = {
                "request_id": dice.randbytes(8).hex(),
                "ts": _START_MS + serial * _SPAN_MS // count,
                "user": f"user-{dice.randrange(10**6)}",
                "country": dice.choice(_COUNTRIES),
                "age": dice.randrange(18, 80),
                "score": round(dice.random(), 4),
                "history": histories[serial],
                "embedding": embeddings[serial],
            }
            if blob_bytes:
                request["blob"] = base64.b64encode(dice.randbytes(blob_bytes * 3 // 4)).decode()
            if items:
                ids = dice.sample(range(10**6), items)
                request["items"] = [
                    {"id": f"item-{n}", "price": n % 9999 / 100, "rank": rank} for rank, n in enumerate(ids)
                ]
            self.requests.append(request)
            if items or dice.random() < _CLICKED:
                self.actions.append(self._click(request, dice))
        self.actions.sort(key=lambda action: action["ts"])

    @staticmethod
    def _click(request: Fields, dice: random.Random) -> Fields:
        time_ms = request["ts"] + dice.randrange(WINDOW_MS)
        on_item = {"item": dice.choice(request["items"])["id"]} if "items" in request else {}
        return {"request_id": request["request_id"], "ts": time_ms, "event": "click", **on_item}

    @cached_property
    def outcomes(self) -> Counter[tuple[str, str, int]]:
        """(key, item, label) for each subject."""
        clicked = {(action["request_id"], action.get("item", "")) for action in self.actions}
        ids = ((r["request_id"], item["id"]) for r in self.requests for item in r.get("items", [{"id": ""}]))
        return Counter((*subject, int(subject in clicked)) for subject in ids)

    @cached_property
    def _by_key(self) -> dict[str, Fields]:
        return {request["request_id"]: request for request in self.requests}

    def check(self, examples: Iterable[bytes], fields: bool = True) -> None:
        """Every subject once with its label, and every field of each 50th example."""
        found: Counter[tuple[str, str, int]] = Counter()
        for number, serialized in enumerate(examples):
            features = tf_example.Example.FromString(serialized).features.feature
            key = features["join_key"].string.value[0].decode()
            item = features["join_item"].string.value[0].decode() if self.items else ""
            found[key, item, features["click"].int.value[0]] += 1
            if fields and number % 50 == 0:
                self._check_fields(self._by_key[key], item, features)
        self.check_outcomes(found)

    def check_outcomes(self, found: Counter[tuple[str, str, int]]) -> None:
        if found.items() != self.outcomes.items():
            wrong = ((self.outcomes - found).total(), (found - self.outcomes).total())
            expect("the number of missing and of extra examples", wrong, (0, 0))

    def _check_fields(self, request: Fields, item: str, features: Any) -> None:
        own: dict[str, Any] = next((each for each in request.get("items", ()) if each["id"] == item), {})
        types = self.types | (ITEM_FIELDS if own else {})
        for name, feature in tf_example.build(request | own, types).features.feature.items():
            expect(f'"{name}" of {request["request_id"]}', features[name], feature)
