"""ORDER BY time_ms DESC LIMIT n. SQLite reads every row that is among the n newest so far: maybe all."""

from collections.abc import Iterator, Mapping, Set
from heapq import nlargest
from typing import Any

from fifokv.sql.source import Batch, Range, Source

TIME = "time_ms"


def newest_batches(
    source: Source, ranges: Mapping[str, Range], used: Set[str], count: int
) -> Iterator[Batch]:
    """At least the `count` newest rows, in any order. A first pass, over times alone, finds their start."""
    times_ms = nlargest(count, _times_ms(source, ranges))
    if not times_ms:
        return
    start_ms, stop_ms, _ = ranges.get(TIME, Range())
    missing = len(times_ms)
    for batch in source.batches({**ranges, TIME: Range(times_ms[-1], stop_ms)}, used):
        missing -= batch.size
        yield batch
    if missing > 0:  # Some have gone since the first pass.
        yield from source.batches({**ranges, TIME: Range(start_ms, times_ms[-1])}, used)


def _times_ms(source: Source, ranges: Mapping[str, Range]) -> Iterator[Any]:
    for batch in source.batches(ranges, {TIME, *ranges}):
        yield from map(batch.column(TIME).__getitem__, range(batch.size))
