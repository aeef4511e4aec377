"""A table of plain keys and values, for SQL."""

from collections.abc import Iterator, Mapping, Set

import fifokv
from fifokv.sql import reading
from fifokv.sql.source import MAX_INTEGER, Batch, Column, Narrowing, Plan, Range

_KNOWN = ("key", "key_bytes", "time_ms", "tag")


def as_text(key: bytes) -> str | None:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return None


class PlainSource:
    columns = (
        Column("key", "TEXT"),
        Column("key_bytes", "BLOB", is_key=True),
        Column("time_ms", "INTEGER"),
        Column("tag", "INTEGER"),
        Column("value", "BLOB"),
    )

    def __init__(self, table: fifokv.Table) -> None:
        self._table = table

    def plan(self, offered: Mapping[str, Narrowing], used: Set[str]) -> Plan:
        narrowed = {name: offered[name] for name in _KNOWN if name in offered}
        on_key = {offered.get("key"), offered.get("key_bytes")} - {None}
        cost = 1 if "equal" in on_key else 10**4 if on_key else 10**6
        how = "by key" if on_key else reading.without_keys(offered)
        return reading.plan(how, cost, narrowed, "value" in used)

    def batches(self, ranges: Mapping[str, Range], used: Set[str]) -> Iterator[Batch]:
        start, stop, _ = ranges.get("key_bytes", Range())
        if span := ranges.get("key"):  # UTF-8 keeps the order of text.
            start, stop = (None if edge is None else edge.encode() for edge in span[:2])
        by_key = self._table.scan_stamps(start=start or b"", stop=stop)
        stamps = by_key if ranges.keys() & {"key", "key_bytes"} else reading.stamps_of(self._table, ranges)
        found = (
            (as_text(key), key, time_ms, tag if tag <= MAX_INTEGER else tag - 2**64, key)
            for key, (time_ms, tag) in stamps
        )
        search = reading.Search(self._table, found, _KNOWN, lambda value: {"value": value})
        return reading.batches(search, ranges, used)
