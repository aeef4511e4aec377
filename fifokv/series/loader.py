"""Gathers lines into batches for a table."""

from collections.abc import Sequence
from datetime import timedelta

from fifokv.series.alike import line_protocol_alike, puts_alike
from fifokv.series.batch import Batch, now_ms
from fifokv.series.lines import MAX_LINE_BYTES, parse_line_protocol, parse_put
from fifokv.series.schema import KIND, Refused
from fifokv.series.table import SeriesTable, open_table
from fifokv.store import Store

# The more points a run has of each series, the smaller they are, and the less a query reads in vain.
_BATCH_VALUES = 2**22
_BATCH_BYTES = 256 * 2**20  # for lines with long texts
_FORMATS = {"line": (parse_line_protocol, line_protocol_alike), "opentsdb": (parse_put, puts_alike)}


def open_or_create(
    store: Store, name: str, ttl: timedelta | None, max_series: int | None = None
) -> SeriesTable:
    """With no TTL, a table keeps the one that it has, and a new one keeps its points for good."""
    if ttl is None and name not in store.table_names():
        ttl = timedelta(days=36_500)
    return open_table(store, name, ttl, max_series=max_series)


def would_expire(store: Store, name: str, ttl: timedelta | None) -> bool:
    """Whether this TTL would at once expire points that the table has."""
    if ttl is None or name not in store.table_names() or store.table(name).metadata.get("kind") != KIND:
        return False
    table, horizon_ms = open_table(store, name), now_ms() - ttl // timedelta(milliseconds=1)
    return ttl < store.table(name).ttl and any(table.read(table.index.select({}), (), stop_ms=horizon_ms))


class Loader:
    def __init__(self, table: SeriesTable, form: str, per_second: int | None = None) -> None:
        self._table, self._per_second = table, per_second
        self._parse, self._parse_alike = _FORMATS[form]
        self._batch: Batch | None = None
        self.written = self.expired = self._line_bytes = 0

    @property
    def is_full(self) -> bool:
        batch = self._batch
        return batch is not None and (batch.value_count >= _BATCH_VALUES or self._line_bytes >= _BATCH_BYTES)

    def add(self, line: bytes) -> bool:
        """False for a point that has expired. Raises Refused for a bad line, and can go on with the next."""
        if len(line) > MAX_LINE_BYTES:
            raise Refused(f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        try:
            text = line.decode().removeprefix("\ufeff").strip()
        except UnicodeDecodeError:
            raise Refused("it is not UTF-8 text. Save it as UTF-8.") from None
        if not text or text[0] == "#":
            return True
        self._line_bytes += len(line)
        return self._open_batch().add(*self._parse(text, self._per_second))

    def add_alike(self, lines: Sequence[bytes]) -> bool:
        """All of the lines, if they are alike and good. Otherwise none, and they are left to `add`."""
        if max(map(len, lines)) > MAX_LINE_BYTES:
            return False
        try:
            points = self._parse_alike(b"".join(lines).decode(), self._per_second)
        except Refused, UnicodeDecodeError, OverflowError:
            return False
        return points is not None and self._open_batch().add_alike(points)

    def commit(self, settle: bool = False) -> None:
        batch, self._batch, self._line_bytes = self._batch, None, 0
        if batch is not None:
            self._table.write_batch(batch, settle=settle)
            self.written += len(batch)
            self.expired += batch.expired

    def _open_batch(self) -> Batch:
        if self._batch is None:
            self._batch = self._table.batch()
        return self._batch
