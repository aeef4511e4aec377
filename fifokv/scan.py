"""Iteration in key order. A scan holds nothing open between steps, so it may be left unfinished."""

from collections import deque
from collections.abc import Callable

from fifokv.batch import checked_keys
from fifokv.kinds import TOMBSTONE
from fifokv.log import Log
from fifokv.record import ENTRY

_FIRST_KEYS = 16
_MOST_KEYS = 1024
_STEP_BYTES = 4 * 2**20


class Scan[T]:
    """Yields (key, result) pairs. It sees each key that is live throughout, and maybe later writes."""

    def __init__(
        self,
        log: Log,
        resolve: Callable[[list[bytes], list[bytes | None]], list[T | None]],
        prefix: bytes,
        start: bytes,
        stop: bytes | None,
    ) -> None:
        checked_keys([prefix, start, b"" if stop is None else stop])
        self._log = log
        self._resolve = resolve
        self._prefix = prefix
        self._start = max(prefix, start)
        self._stop = stop
        self._entries: deque[tuple[bytes, bytes, int]] = deque()
        """Keys that were live when found, with their entries and the sizes of their values."""
        self._ready: deque[tuple[bytes, T]] = deque()
        self.seek(self._start)

    def seek(self, key: bytes) -> None:
        """Go on from the first key in the scan's range that is not less than this one."""
        checked_keys([key])
        self._next_key: bytes | None = max(key, self._start)
        self._limit = _FIRST_KEYS
        self._entries.clear()
        self._ready.clear()

    def __iter__(self) -> Scan[T]:
        return self

    def __next__(self) -> tuple[bytes, T]:
        while not self._ready:
            self._log.check()
            if self._entries:
                self._resolve_some()
            elif self._next_key is None:
                raise StopIteration
            else:
                self._find_more(self._next_key)
        return self._ready.popleft()

    def _in_range(self, key: bytes) -> bool:
        return key.startswith(self._prefix) and (self._stop is None or key < self._stop)

    def _find_more(self, start: bytes) -> None:
        horizon_ms = self._log.horizon_ms()
        found, self._next_key = self._log.find_from(start, self._limit)
        self._limit = min(4 * self._limit, _MOST_KEYS)
        if found and not self._in_range(found[-1][0]):
            found, self._next_key = [item for item in found if self._in_range(item[0])], None
        for key, entry in found:
            _, _, value_size, _, kind, time_ms, _ = ENTRY.unpack(entry)
            if time_ms >= horizon_ms and kind != TOMBSTONE:
                self._entries.append((key, entry, value_size))

    def _resolve_some(self) -> None:
        keys: list[bytes] = []
        entries: list[bytes | None] = []
        size = 0
        while self._entries and size < _STEP_BYTES:
            key, entry, value_size = self._entries.popleft()
            keys.append(key)
            entries.append(entry)
            size += value_size
        results = dict(zip(keys, self._resolve(keys, entries), strict=True))
        # A record that has expired since it was found may have been overwritten in time.
        if expired := [key for key, result in results.items() if result is None]:
            results.update(zip(expired, self._resolve(expired, self._log.find(expired)), strict=True))
        self._ready.extend([(key, result) for key, result in results.items() if result is not None])
