"""Finds the keys of a span of time from the footers of the files that reach into it."""

from collections.abc import Iterator

from fifokv.log import Log
from fifokv.reader import Reader
from fifokv.record import ENTRY

_STEP_KEYS = 1024
_MOST_SHARE = 1 / 3
"""A footer's key must be looked up too. For more of the files than this, a walk over the index is faster."""


def entries_between(log: Log, reader: Reader, start_ms: int, stop_ms: int) -> Iterator[dict[bytes, bytes]]:
    """The last entry of each key whose time is in the span, a few at a time. Each key comes once."""
    newest_ms = [file.newest_ms for file in log.recent]
    newest_ms += [file.newest_ms for file in log.indexed.copy().values()]
    if sum(start_ms <= ms < stop_ms for ms in newest_ms) > _MOST_SHARE * len(newest_ms):
        return _from_index(log, start_ms, stop_ms)
    return _from_footers(log, reader, start_ms, stop_ms)


def _from_index(log: Log, start_ms: int, stop_ms: int) -> Iterator[dict[bytes, bytes]]:
    start: bytes | None = b""
    while start is not None:
        found, start = log.find_from(start, _STEP_KEYS)
        yield {key: entry for key, entry in found if start_ms <= ENTRY.unpack(entry)[5] < stop_ms}


def _from_footers(log: Log, reader: Reader, start_ms: int, stop_ms: int) -> Iterator[dict[bytes, bytes]]:
    # In this order, so that a file which is being indexed is in one of them.
    recent = {file.id.number: file.entries.copy() for file in log.recent if file.newest_ms >= start_ms}
    indexed = {number for number, summary in log.indexed.copy().items() if summary.newest_ms >= start_ms}
    overwritten: set[bytes] = set()  # since the scan began

    def is_new_in_span(key: bytes, entry: bytes) -> bool:
        number, *_, time_ms, _ = ENTRY.unpack(entry)
        is_listed = recent[number].get(key) == entry if number in recent else number in indexed
        return not is_listed and start_ms <= time_ms < stop_ms

    for number in sorted(indexed | recent.keys()):
        listed = recent[number] if number in recent else reader.footer(log, number)
        keys = [key for key, entry in listed.items() if start_ms <= ENTRY.unpack(entry)[5] < stop_ms]
        for first in range(0, len(keys), _STEP_KEYS):
            step, found = keys[first : first + _STEP_KEYS], {}
            for key, last in zip(step, log.find(step), strict=True):
                if last == listed[key]:
                    found[key] = listed[key]
                elif last and key not in overwritten and is_new_in_span(key, last):
                    found[key] = last
                    overwritten.add(key)
            yield found
