"""Accepts connections on any number of ports, and gives each a thread. It knows no protocol."""

import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_log = logging.getLogger("fifokv")
_TICK_S = 0.1
_FAREWELL_S = 3

Handle = Callable[[socket.socket], None]
"""Serves one connection on a blocking socket, and returns at the end of its input at the latest."""


class _Port(NamedTuple):
    socket: socket.socket
    handle: Handle
    refusal: bytes


class Listeners:
    def __init__(self, max_connections: int, on_refused: Callable[[], None]) -> None:
        self._max_connections = max_connections
        self._on_refused = on_refused
        self._selector = selectors.DefaultSelector()
        self._threads: dict[socket.socket, threading.Thread] = {}

    def add(self, listening: socket.socket, handle: Handle, refusal: bytes = b"") -> None:
        """`refusal` is what a client past the limit is told."""
        listening.setblocking(False)
        self._selector.register(listening, selectors.EVENT_READ, _Port(listening, handle, refusal))

    def run(self, should_stop: Callable[[], bool]) -> None:
        while not should_stop():
            for key, _ in self._selector.select(_TICK_S):
                try:
                    self._accept(key.data)
                except BlockingIOError, ConnectionError:
                    pass  # The client has gone already.
                except (OSError, RuntimeError) as error:  # Out of descriptors or threads.
                    _log.warning("Cannot take a connection: %s. Lower --max-connections.", error)
                    time.sleep(_TICK_S)

    def close(self) -> None:
        """Lets the requests that have arrived be answered, then cuts off the clients that do not read."""
        for key in self._selector.get_map().values():
            key.data.socket.close()
        self._selector.close()
        for how in (socket.SHUT_RD, socket.SHUT_RDWR):
            threads, deadline_s = self._threads.copy(), time.monotonic() + _FAREWELL_S
            for sock in threads:
                with suppress(OSError):
                    sock.shutdown(how)
            for thread in threads.values():
                thread.join(max(0, deadline_s - time.monotonic()))

    def _accept(self, port: _Port) -> None:
        sock, _ = port.socket.accept()
        if len(self._threads) >= self._max_connections:
            self._on_refused()
            with sock:
                sock.send(port.refusal, socket.MSG_DONTWAIT)
            return
        self._threads[sock] = thread = threading.Thread(target=self._serve, args=(port, sock), daemon=True)
        try:
            thread.start()
        except RuntimeError:
            del self._threads[sock]
            sock.close()
            raise

    def _serve(self, port: _Port, sock: socket.socket) -> None:
        try:
            with suppress(ConnectionError):
                sock.setblocking(True)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                port.handle(sock)
        finally:
            del self._threads[sock]
            sock.close()
