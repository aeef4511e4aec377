"""What the store keeps in memory about one SST file."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from typing import NamedTuple

from fifokv.batch import EARLIEST_MS
from fifokv.disk import Handle
from fifokv.sst import FileId


class Summary(NamedTuple):
    """All that is kept of a file once the index has its keys."""

    salt: int
    size: int
    newest_ms: int


class RecentFile(ABC):
    """A file whose keys are in memory, because the index does not have them yet."""

    def __init__(self, file_id: FileId, handle: Handle) -> None:
        self.id = file_id
        self.handle = handle
        self.entries: dict[bytes, bytes] = {}
        self.size = 0
        self.newest_ms = EARLIEST_MS
        self.sealed = False
        self._sorted_keys: list[bytes] = []

    def summary(self) -> Summary:
        return Summary(self.id.salt, self.size, self.newest_ms)

    @abstractmethod
    def is_on_disk(self, end: int) -> bool:
        """Whether the handle alone can read the bytes up to here."""

    @abstractmethod
    def read(self, offset: int, size: int) -> memoryview:
        """Read bytes that may be partly or wholly in memory."""

    def sorted_keys(self) -> list[bytes]:
        keys = self._sorted_keys
        if len(keys) < len(self.entries):
            # A dict keeps its keys in order of arrival, so only the new ones need sorting in.
            keys = keys + list(self.entries)[len(keys) :]
            keys.sort()
            self._sorted_keys = keys
        return keys

    def sorted_entries(self) -> tuple[list[bytes], list[bytes]]:
        keys = self.sorted_keys()
        return keys, list(map(self.entries.__getitem__, keys))

    def entries_from(self, start: bytes, limit: int) -> dict[bytes, bytes]:
        keys = self.sorted_keys()
        first = bisect_left(keys, start)
        return {key: self.entries[key] for key in keys[first : first + limit]}
