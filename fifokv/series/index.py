"""The dictionary of series and the inverted index: from a metric or a tag's value to the ids of its series.

    "i" | sequence u64  ->  zstd(MessagePack {tag: {value: Roaring bitmap of ids}})

A record's time is its lease: it covers the points of its series up to then. A series that has later points
is listed again, and one that has none expires with its record, and so frees its place under the limit.
"""

import threading
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import msgspec
import numpy as np
from pyroaring import BitMap

from fifokv.series.codec import compress, decompress
from fifokv.series.points import Array
from fifokv.series.schema import METRIC
from fifokv.table import Table

Key = tuple[str, ...]
"""A series: its metric, then each tag's name and value, in the order of the names."""
Condition = str | Callable[[str], bool]

_PREFIX = b"i"
_Postings = dict[str, dict[str, BitMap]]
_decode = msgspec.msgpack.Decoder(dict[str, dict[str, bytes]]).decode


def terms_of(key: Key) -> Iterator[tuple[str, str]]:
    return zip((METRIC, *key[1::2]), key[::2], strict=True)


def clustered(keys: list[Key]) -> list[Key]:
    """By metric, then by the tags with the fewest values, so that a region's hosts share their blocks."""
    counts = Counter(tag for tag, _ in {term for key in keys for term in terms_of(key)})
    return sorted(keys, key=lambda key: (key[0], sorted((counts[t], t, value) for t, value in terms_of(key))))


class SeriesIndex:
    """It only grows. Any thread may read it while one adds to it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._lock = threading.Lock()
        self._postings: _Postings = {}
        self._leases: dict[int, BitMap] = {}
        self._all = BitMap()
        self._columns: dict[str, tuple[Array, Array, Array]] = {}
        leases_ms = {key: time_ms for key, (time_ms, _) in table.scan_stamps(_PREFIX)}
        for key, data in table.scan(_PREFIX):
            postings = {
                tag: {value: BitMap.deserialize(ids) for value, ids in values.items()}
                for tag, values in _decode(decompress(data)).items()
            }
            self._take_in(postings, leases_ms[key])

    def __len__(self) -> int:
        return len(self._all)

    @cached_property
    def ids(self) -> dict[Key, int]:
        """Only a writer needs this direction."""
        keys: dict[int, list[str]] = {}
        for metric, ids in self._postings.get(METRIC, {}).items():
            keys |= {series: [metric] for series in ids}
        for tag in sorted(self._postings.keys() - {METRIC}):
            for value, ids in self._postings[tag].items():
                for series in ids:
                    keys[series] += tag, value
        return {tuple(key): series for series, key in keys.items()}

    def has_expired(self, horizon_ms: int) -> bool:
        return min(self._leases, default=horizon_ms) < horizon_ms

    def cover(self, series: Mapping[Key, int], lease_ms: int, sequence: int) -> None:
        """Durably lists those of the series that are new, or whose lease ends earlier."""
        covered = BitMap.union(BitMap(), *(ids for end_ms, ids in self._leases.items() if end_ms >= lease_ms))
        due = {key: number for key, number in series.items() if number not in covered}
        if not due:
            return
        lists: dict[tuple[str, str], list[int]] = {}
        for key, number in due.items():
            for term in terms_of(key):
                lists.setdefault(term, []).append(number)
        postings: _Postings = {}
        for (tag, value), ids in lists.items():
            postings.setdefault(tag, {})[value] = BitMap(ids)
        stored = {tag: {v: ids.serialize() for v, ids in values.items()} for tag, values in postings.items()}
        self._table.put(_PREFIX + sequence.to_bytes(8), compress(stored), time_ms=lease_ms)
        self._table.flush()
        self.ids.update(due)
        self._take_in(postings, lease_ms)

    def select(self, conditions: Mapping[str, Condition]) -> Array:
        """The ids, in order, of the series whose tags have these values or pass these tests."""
        with self._lock:
            chosen = self._all
            for tag, condition in conditions.items():
                values = self._postings.get(tag, {})
                if isinstance(condition, str):
                    chosen = chosen & values.get(condition, BitMap())
                else:
                    chosen = chosen & BitMap.union(BitMap(), *(values[v] for v in values if condition(v)))
            return np.array(chosen.to_array(), np.int64)

    def codes(self, tag: str, series: Array) -> tuple[Array, Array]:
        """For each series a number, and the tag's value for each number. 0 is for those without the tag."""
        with self._lock:
            if tag not in self._columns:
                self._columns[tag] = self._column(self._postings.get(tag, {}))
            ids, codes, values = self._columns[tag]
        return codes[ids.searchsorted(series)], values

    def values(self, tag: str, series: Array) -> list[str | None]:
        codes, values = self.codes(tag, series)
        return values[codes].tolist()  # type: ignore[no-any-return]

    def count_values(self, tag: str) -> int:
        return len(self._postings.get(tag, ()))

    def _column(self, values: Mapping[str, BitMap]) -> tuple[Array, Array, Array]:
        ids, listed = np.array(self._all.to_array(), np.int64), array("I")
        for each in values.values():
            listed += each.to_array()
        codes = np.zeros(len(ids), np.int64)
        sizes = np.array([len(each) for each in values.values()], np.int64)
        codes[ids.searchsorted(listed)] = np.arange(1, len(values) + 1).repeat(sizes)
        return ids, codes, np.array([None, *values], object)

    def _take_in(self, postings: _Postings, lease_ms: int) -> None:
        with self._lock:
            for tag, values in postings.items():
                known = self._postings.setdefault(tag, {})
                for value, ids in values.items():
                    known[value] = known[value] | ids if value in known else ids
            listed = BitMap.union(BitMap(), *postings[METRIC].values())
            self._leases.setdefault(lease_ms, BitMap()).update(listed)
            self._all |= listed
            self._columns.clear()
