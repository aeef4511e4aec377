"""A typed table, for SQL."""

from collections.abc import Iterator, Mapping, Set

import fifokv
from fifokv.sql import reading
from fifokv.sql.source import Batch, Column, Narrowing, Plan, Range
from fifokv.typed.rows import Rows
from fifokv.typed.schema import TIME, stored_schema


def source(_: fifokv.Store, table: fifokv.Table) -> TypedSource:
    return TypedSource(table)


class TypedSource:
    def __init__(self, table: fifokv.Table) -> None:
        self._table = table
        schema = stored_schema(table)
        self.columns = [
            Column(name, kind, is_key=name in schema.key) for name, kind in schema.columns.items()
        ]
        self.columns.append(Column(TIME, "INTEGER"))

    def plan(self, offered: Mapping[str, Narrowing], used: Set[str]) -> Plan:
        rows = self._rows()
        route = rows.route(offered)
        known = rows.known(route)
        narrowed = {name: offered[name] for name in known if name in offered}
        if route.columns != rows.schema.key:
            how = f"by the index on {', '.join(route.columns)}"
        else:
            how = "by key" if route.narrowed else reading.without_keys(offered)
        return reading.plan(how, rows.cost(route), narrowed, not used <= set(known))

    def batches(self, ranges: Mapping[str, Range], used: Set[str]) -> Iterator[Batch]:
        return reading.batches(self._rows().search(ranges), ranges, used)

    def _rows(self) -> Rows:
        """Anew each time, as an open store's indexes can change."""
        return Rows(self._table, stored_schema(self._table))
