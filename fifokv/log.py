"""A table's files, oldest to newest, and where among them a key's last record is.

Readers take no lock. That works because a file's keys are in the index before the file leaves `recent`,
and because a reader looks at `recent` first.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from fifokv.batch import EARLIEST_MS
from fifokv.catalog import Settings
from fifokv.errors import Error
from fifokv.files import RecentFile, Summary
from fifokv.sst import FileId
from fifokv.table_index import TableIndex


class Log:
    def __init__(self, settings: Settings, index: TableIndex) -> None:
        self.settings = settings
        self.index = index
        self.indexed: dict[int, Summary] = {}
        self._order: deque[int] = deque()
        self.indexed_bytes = 0
        self.recent: tuple[RecentFile, ...] = ()
        """Newest first."""
        self.last_number = 0
        self.expired_files = 0
        self.own_clock_ms: int | None = None
        self.gone: str | None = None
        """Why the table can no longer be used."""
        self._changing = threading.Lock()

    def check(self) -> None:
        if self.gone:
            raise Error(self.gone)

    def clock_ms(self) -> int | None:
        return self.own_clock_ms if self.settings.own_clock else time.time_ns() // 1_000_000

    def horizon_ms(self) -> int:
        """Records older than this have expired."""
        clock_ms = self.clock_ms()
        return EARLIEST_MS if clock_ms is None else clock_ms - self.settings.ttl_ms

    def usage(self) -> tuple[int, int]:
        """The bytes and the number of its files."""
        with self._changing:
            size = self.indexed_bytes + sum(file.size for file in self.recent)
            return size, len(self.indexed) + len(self.recent)

    def oldest_indexed(self) -> FileId | None:
        if not self._order:
            return None
        return FileId(self.settings.id, self._order[0], self.indexed[self._order[0]].salt)

    def has_expired_file(self) -> bool:
        try:
            return self.indexed[self._order[0]].newest_ms < self.horizon_ms()
        except LookupError:
            return False

    def add_recent(self, file: RecentFile) -> None:
        with self._changing:
            self.recent = (file, *self.recent)
            self.last_number = file.id.number

    def add_indexed(self, number: int, summary: Summary) -> None:
        with self._changing:
            self.indexed[number] = summary
            self._order.append(number)
            self.indexed_bytes += summary.size
            self.last_number = max(self.last_number, number)
            if self.recent and self.recent[-1].id.number == number:
                self.recent = self.recent[:-1]

    def index_oldest_recent(self, pause: Callable[[], None] = lambda: None) -> None:
        file = self.recent[-1]
        self.index.add(file, self._order[0] if self._order else file.id.number, pause)
        self.add_indexed(file.id.number, file.summary())

    def forget_oldest(self) -> Summary:
        with self._changing:
            summary = self.indexed.pop(self._order.popleft())
            self.indexed_bytes -= summary.size
            self.expired_files += 1
        return summary

    def forget_all(self) -> None:
        with self._changing:
            self.recent, self.indexed, self.indexed_bytes = (), {}, 0
            self._order.clear()

    def trim_index(self) -> None:
        self.index.trim(self._order[0] if self._order else None)

    def find(self, keys: list[bytes]) -> list[bytes | None]:
        """The last entry of each key. It may be a tombstone, expired, or in a file that is gone."""
        recent = self.recent
        entries: list[bytes | None]
        entries = list(map(recent[0].entries.get, keys)) if recent else [None] * len(keys)
        for file in recent[1:]:
            if not file.entries.keys().isdisjoint(keys):
                entries = [entry or file.entries.get(key) for key, entry in zip(keys, entries, strict=True)]
        self.index.fill_in(keys, entries)
        return entries

    def find_from(self, start: bytes, limit: int) -> tuple[list[tuple[bytes, bytes]], bytes | None]:
        """Some keys from `start` on, in order, with their last entries, and where to go on if not done."""
        sources = [file.entries_from(start, limit) for file in self.recent]
        sources += self.index.entries_from(start, limit)
        merged: dict[bytes, bytes] = {}
        for source in reversed(sources):
            merged |= source
        # Past the last key of a source that was cut short, that source may hold newer entries.
        last = min((next(reversed(source)) for source in sources if len(source) == limit), default=None)
        if last is None:
            return sorted(merged.items()), None
        return sorted(item for item in merged.items() if item[0] <= last), last + b"\0"

    def all_entries(self) -> Iterator[tuple[bytes, bytes]]:
        start: bytes | None = b""
        while start is not None:
            found, start = self.find_from(start, 4096)
            yield from found

    def holds(self, number: int) -> bool:
        """Whether a file that an entry names is still part of the table."""
        return self.recent_file(number) is not None or number in self.indexed

    def recent_file(self, number: int) -> RecentFile | None:
        for file in self.recent:
            if file.id.number == number:
                return file
        return None
