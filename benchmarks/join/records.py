"""What the feature records hold.

Drawing gigabytes afresh would take longer than joining them. So records take turns among a pool of
bodies, far larger than any compressor's window, and each gets a `serial` of its own.
"""

import base64
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from benchmarks.join import tf_example

ITEMS_PER_REQUEST = 200
_POOL_BYTES = 32 << 20
_MOST_BODIES = 2048
_WORDS = ["news", "sports", "music", "travel", "cooking", "gaming", "fashion", "finance", "science", "film"]

Fields = dict[str, Any]


def _random(rng: np.random.Generator, size: int, as_text: bool) -> Fields:
    blob = rng.bytes(size)
    return {
        "history": rng.integers(1 << 62, size=32).tolist(),
        "embedding": rng.normal(size=64).round(6).tolist(),
        "blob": base64.b64encode(blob)[:size].decode() if as_text else blob,
    }


def _realistic(rng: np.random.Generator, size: int, as_text: bool) -> Fields:
    """96 lists of skewed ids, sparse scores and words, as a ranker logs them."""
    length = max(1, size // 96 // 5)
    fields: Fields = {}
    for group in range(32):
        fields[f"ids_{group}"] = (rng.zipf(1.3, length) % 1_000_000).tolist()
        fields[f"scores_{group}"] = (rng.random(length).round(3) * (rng.random(length) < 0.4)).tolist()
        fields[f"tags_{group}"] = [_WORDS[word] for word in (rng.zipf(1.5, length) % len(_WORDS)).tolist()]
    return fields


def _items(rng: np.random.Generator, size: int, as_text: bool) -> Fields:
    vectors = rng.normal(size=(ITEMS_PER_REQUEST, max(1, size // ITEMS_PER_REQUEST // 8))).round(4).tolist()
    items = [
        {"id": item_id(place), "topic": _WORDS[place % len(_WORDS)], "rank": place, "vector": vector}
        for place, vector in enumerate(vectors)
    ]
    return {"history": rng.integers(1 << 62, size=32).tolist(), "items": items}


CONTENTS: dict[str, Callable[[np.random.Generator, int, bool], Fields]] = {
    "random": _random,
    "realistic": _realistic,
    "items": _items,
}


def item_id(place: int) -> str:
    return f"item-{place}"


def _types(fields: Fields) -> dict[str, str]:
    names = {int: "int", float: "float", str: "string", bytes: "string"}
    return {
        name: names[type(value[0] if isinstance(value, list) else value)]
        for name, value in fields.items()
        if name not in ("items", "id")
    }


class Records:
    """The feature records of one workload, each close to `size` bytes."""

    def __init__(self, content: str, format: str, size: int, seed: int) -> None:
        self._as_json = format == "json"
        rng = np.random.default_rng(seed)

        def draw(scale: int) -> Fields:
            return CONTENTS[content](rng, scale, self._as_json)

        first = draw(size)
        self._body_types = _types(first)
        self.types = {"serial": "int", **self._body_types}
        self.item_types = _types(first["items"][0]) if "items" in first else {}
        scale = size
        for _ in range(8):
            scale = max(1, scale * size // len(self._encode(draw(scale))))
        self._fields = [draw(scale) for _ in range(min(_MOST_BODIES, max(2, _POOL_BYTES // size)))]
        self._bodies = [self._encode(fields) for fields in self._fields]

    def value(self, serial: int) -> bytes:
        body = self._bodies[serial % len(self._bodies)]
        if self._as_json:
            return b'{"serial":%d,%b' % (serial, body)
        own: bytes = tf_example.build({"serial": serial}, {"serial": "int"}).features.SerializeToString()
        return b"".join((b"\n", _varint(len(own) + len(body)), own, body))

    def total_bytes(self, count: int) -> int:
        """The size of the first `count` records, without their serials."""
        turns, rest = divmod(count, len(self._bodies))
        return turns * sum(map(len, self._bodies)) + sum(map(len, self._bodies[:rest]))

    def expected(self, serial: int, place: int) -> Any:
        """The Example that a record, or its item at `place`, must become, without the serial."""
        body = serial % len(self._fields)
        if not self.item_types:
            return self._examples[body]
        example = tf_example.build(self._fields[body]["items"][place], self.item_types)
        example.MergeFrom(self._examples[body])
        return example

    @cached_property
    def _examples(self) -> list[Any]:
        return [tf_example.build(fields, self._body_types) for fields in self._fields]

    def _encode(self, fields: Fields) -> bytes:
        """A record without its opening, where the serial goes."""
        if self._as_json:
            return msgspec.json.encode(fields)[1:]
        return bytes(tf_example.build(fields, self._body_types).features.SerializeToString())


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
