"""Seeded records that can be made again from their numbers, so that every read can be checked."""

import json
import random

from xxhash import xxh3_128_digest

KIB, MIB, GIB = 2**10, 2**20, 2**30
_POOL_BYTES = 16 * MIB


class Records:
    """Random 16-byte keys, and values drawn in turn from a pool."""

    def __init__(self, value_bytes: int, *, compressible: bool = False) -> None:
        source = random.Random(1)
        make = _features if compressible else random.Random.randbytes
        self._values = [make(source, value_bytes) for _ in range(min(_POOL_BYTES // value_bytes, 2**14) + 1)]
        self.value_bytes = value_bytes
        self.per_batch = max(1, min(MIB // value_bytes, 1024))

    @staticmethod
    def key(number: int) -> bytes:
        return xxh3_128_digest(b"", number)

    def value(self, number: int) -> bytes:
        return self._values[number % len(self._values)]

    def batch(self, first: int) -> list[tuple[bytes, bytes]]:
        values, count = self._values, len(self._values)
        return [(xxh3_128_digest(b"", n), values[n % count]) for n in range(first, first + self.per_batch)]

    def check(self, numbers: list[int], values: list[bytes | None]) -> None:
        if values != [self.value(number) for number in numbers]:
            raise SystemExit(f"A store gave a wrong value for one of the records {numbers}.")


def _features(source: random.Random, size: int) -> bytes:
    """JSON as a ranker logs it: candidates with ids, categories, counters and scores."""
    text = ""
    while len(text) < size:
        candidate = {
            "item_id": source.randrange(10**7),
            "category": source.choice(["music", "sport", "news", "games", "food", "travel"]),
            "clicks_7d": int(source.paretovariate(1)),
            "tags": [int(source.paretovariate(0.5)) % 5000 for _ in range(6)],
            "scores": [round(source.random(), 4) for _ in range(4)],
        }
        text += json.dumps(candidate) + ","
    return text[:size].encode()
