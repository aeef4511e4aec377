"""Takes OpenTSDB's `put` lines from sockets. As there, only a bad line gets a reply."""

import logging
import socket
import threading
from contextlib import suppress
from datetime import timedelta

from fifokv.errors import Error
from fifokv.series.lines import MAX_LINE_BYTES, read_lines
from fifokv.series.loader import Loader, open_or_create, would_expire
from fifokv.series.schema import Refused, shown
from fifokv.store import Store

_log = logging.getLogger("fifokv")

_COMMIT_S = 1.0
# A web page can make a browser send a request to a local port, with any lines as its body.
_HTTP = (b"POST", b"PUT", b"GET", b"OPTIONS", b"Host:")


class PutListener:
    """Writes the points of all connections together, once a second."""

    def __init__(self, store: Store, name: str, ttl: timedelta | None = None) -> None:
        if would_expire(store, name, ttl):
            _log.warning("The TTL of table %r is shortened to %s, so older points expire now.", name, ttl)
        self._loader = Loader(open_or_create(store, name, ttl), "opentsdb")
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._senders: set[socket.socket] = set()  # of the points that are not written yet
        self._thread = threading.Thread(target=self._commit_on_time, name="put", daemon=True)
        self._thread.start()

    def handle(self, connection: socket.socket) -> None:
        """Serves one connection to its end, by when its points are written."""
        with suppress(OSError), connection.makefile("rb") as file:
            for number, line in enumerate(read_lines(file), 1):
                try:
                    if not self._obey(connection, line):
                        break
                except Refused as error:
                    _reply(connection, f"put: line {number}: {error}")
        self._commit()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._commit()

    def _obey(self, connection: socket.socket, line: bytes) -> bool:
        """False once the connection is to end."""
        if not line.endswith(b"\n") and len(line) <= MAX_LINE_BYTES:
            raise Refused("the connection ended before the line did. End each line with a newline.")
        command = next(iter(line.split(None, 1)), b"put")
        if command == b"put":
            with self._lock:
                self._senders.add(connection)
                if not self._loader.add(line):
                    raise Refused("its time is older than the table's TTL. Check the clock and the unit.")
            if self._loader.is_full:
                self._commit()
        elif command == b"version":  # Collectors ask this to see that the connection is alive.
            self._commit()
            _reply(connection, "fifokv")
        elif command == b"exit" or command in _HTTP:
            return False
        else:
            raise Refused(f"{shown(command.decode(errors='replace'))} is not put, version or exit.")
        return True

    def _commit_on_time(self) -> None:
        while not self._closing.wait(_COMMIT_S):
            self._commit()

    def _commit(self) -> None:
        with self._lock:
            senders, self._senders = self._senders, set()
            try:
                self._loader.commit()
            except Error as error:  # The protocol has no way to ask for them again.
                _log.error("The points of the last second were not stored: %s", error)
                for connection in senders:
                    _reply(connection, f"put: the points of the last second were not stored: {error}")


def _reply(connection: socket.socket, text: str) -> None:
    """Most collectors never read, so a reply that finds no room is dropped."""
    with suppress(OSError):
        connection.send(f"{text}\n".encode(), socket.MSG_DONTWAIT)
