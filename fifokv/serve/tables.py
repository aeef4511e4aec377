"""A table as connections use it: written directly, or through a log that its replicas share."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Protocol

from fifokv.batch import MAX_KEY_BYTES
from fifokv.serve.replies import Refused
from fifokv.table import Table

Change = tuple[bytes, bytes | None]
"""A key and its new value, or None to delete it."""
Position = dict[int, int]
"""How far into each partition of a binlog."""


class Binlog(Protocol):
    """Orders the writes of all replicas, and applies them to this one's table. Its methods raise Refused."""

    @property
    def is_ready(self) -> bool:
        """Whether the table has caught up with what the log held at the start."""

    def check_keys(self, keys: Sequence[bytes]) -> None:
        """Refuses keys that another node serves."""

    def append(self, changes: Sequence[Change]) -> Position:
        """Returns once the log has them."""

    def wait_for(self, position: Position) -> None:
        """Returns once the table has all that comes before it."""

    def status(self) -> Mapping[str, int | str]:
        """For INFO and the metrics."""


@dataclass(eq=False)
class ServedTable:
    table: Table
    binlog: Binlog | None = None
    why_read_only: str | None = None
    deleting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def ttl_ms(self) -> int:
        return self.table.ttl // timedelta(milliseconds=1)


class View:
    """One connection's use of a table, in which it reads its own writes."""

    def __init__(self, served: ServedTable) -> None:
        self.served = served
        self._table, self._binlog = served.table, served.binlog
        self._written: Position = {}

    def readable(self, keys: Sequence[bytes]) -> Table:
        if self._binlog:
            self._binlog.check_keys(keys)
            if self._written:
                self._binlog.wait_for(self._written)
                self._written = {}
        return self._table

    def count(self, keys: list[bytes]) -> int:
        return len(keys) - self.readable(keys).stamps(keys).count(None)

    def put(self, pairs: list[tuple[bytes, bytes]]) -> None:
        self._check_writable([key for key, _ in pairs])
        if self._binlog:
            self._written |= self._binlog.append(pairs)
        else:
            self._table.put_many(pairs)

    def delete(self, keys: list[bytes]) -> int:
        """Returns how many of them there were."""
        self._check_writable(keys := list(dict.fromkeys(keys)))
        if self._binlog:
            # Absent keys too, as a write through another replica may not have arrived yet.
            count = self.count(keys)
            self._written |= self._binlog.append([(key, None) for key in keys])
            return count
        with self.served.deleting:  # Of two clients that delete a key, one is told that it was there.
            count = self.count(keys)
            self._table.delete_many(keys)
            return count

    def _check_writable(self, keys: list[bytes]) -> None:
        if why := self.served.why_read_only:
            raise Refused(f"READONLY Table {self._table.name!r} is read-only here: {why}.")
        if (longest := max(map(len, keys))) > MAX_KEY_BYTES:
            raise Refused(f"ERR A key of {longest:,} bytes is over the limit of {MAX_KEY_BYTES:,}.")
