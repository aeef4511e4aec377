"""SCAN's cursors and patterns."""

import re
import secrets
import threading
from collections import OrderedDict
from typing import NamedTuple

from fifokv.serve.replies import Refused, quoted

_CURSOR_BITS = 53  # JavaScript reads no more of a number.
_CURSORS_BYTES = 16 * 2**20
_CURSOR_BYTES = 300
_PATTERN_BYTES = 1024
_TOKEN = re.compile(rb"\[\^?(?:\\.|[^\]])*\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(rb"(\\.|.)(?:-(\\.|.))?", re.DOTALL)


class _Place(NamedTuple):
    table: str
    key: bytes
    previous: bytes


class Cursors:
    """Clients take a cursor for a 64-bit number, which cannot hold a key. So the node remembers the keys.

    Connections share them, as a client's pool may use another for each step.
    """

    def __init__(self) -> None:
        self._places: OrderedDict[bytes, _Place] = OrderedDict()
        self._size_bytes = 0
        self._lock = threading.Lock()

    def start_of(self, table: str, cursor: bytes) -> bytes:
        if cursor == b"0":
            return b""
        with self._lock:
            place = self._places.get(cursor)
            if place is None or place.table != table:
                raise Refused(
                    f"ERR invalid cursor {quoted(cursor)}. A cursor works on the node and the table that "
                    "gave it, until the scan moves on or the node restarts. Start again from 0."
                )
            self._forget(place.previous)  # This one stays, for a client that tries again.
        return place.key

    def make(self, table: str, key: bytes, previous: bytes) -> bytes:
        cursor = b"%d" % (secrets.randbelow(2**_CURSOR_BITS - 1) + 1)
        with self._lock:
            self._places[cursor] = _Place(table, key, previous)
            self._size_bytes += _CURSOR_BYTES + len(key)
            while self._size_bytes > _CURSORS_BYTES:
                self._forget(next(iter(self._places)))
        return cursor

    def _forget(self, cursor: bytes) -> None:
        if place := self._places.pop(cursor, None):
            self._size_bytes -= _CURSOR_BYTES + len(place.key)


class Pattern:
    """A glob as Redis reads it: `*`, `?`, `[a-c]`, `[^a]`, and `\\` before a byte that means itself."""

    def __init__(self, glob: bytes) -> None:
        if len(glob) > _PATTERN_BYTES:
            raise Refused(f"ERR A pattern of {len(glob):,} bytes is over the limit of {_PATTERN_BYTES:,}.")
        self.prefix = b""
        """Every match starts with it."""
        stretches, is_literal = [b""], True
        for token in _TOKEN.findall(glob):
            is_class = token.startswith(b"[") and len(token) > 1
            is_literal &= not is_class and token not in (b"*", b"?")
            if is_literal:
                self.prefix += token[-1:]
            if token == b"*":
                stretches.append(b"")
            else:
                stretches[-1] += (
                    _class(token) if is_class else b"." if token == b"?" else re.escape(token[-1:])
                )
        first, *others = stretches
        # A stretch between stars keeps its first fit, so that many stars cannot take exponential time.
        middle = b"".join(b"(?>.*?%b)" % stretch for stretch in others[:-1])
        self.matches = re.compile(
            first + middle + (b".*" + others[-1] if others else b""), re.DOTALL
        ).fullmatch


def _class(token: bytes) -> bytes:
    members: set[int] = set()
    for first, last in _MEMBER.findall(token[1:-1].removeprefix(b"^")):
        low, high = sorted([first[-1], (last or first)[-1]])
        members.update(range(low, high + 1))
    if token.startswith(b"[^"):
        members = set(range(256)) - members
    return b"[%b]" % re.escape(bytes(members)) if members else b"(?!)"
