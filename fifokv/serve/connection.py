"""One client's socket: requests in, replies out, and bounds on what is held in between.

Each connection has a thread, so a read from the disk never queues behind another client's write. Many
clients send a whole pipeline before they read, so the thread never blocks on sending alone.

A client that only writes is served in the node's lane until it does something else.
"""

import logging
import select
import socket
import ssl
import time
from collections import deque
from contextlib import suppress
from itertools import islice

from fifokv.errors import Error
from fifokv.serve.node import Client, Node
from fifokv.serve.replies import Refused, encode
from fifokv.serve.requests import Malformed, Parser, Request, TooLarge
from fifokv.serve.session import answer, are_local_writes
from fifokv.serve.tls import Tunnel

_log = logging.getLogger("fifokv")
_LEAST_RECEIVE_BYTES, _MOST_RECEIVE_BYTES = 2**17, 2**20
_SEND_BYTES = 2**18
_SEND_PIECES = 1024
_BATCH_BYTES = 2**20
_BATCH_REQUESTS = 4096
_STRANGER_REQUEST_BYTES = 16 * 2**10
_LINGER_S = 5
_STREAK = 4


class _Stalled(Exception):
    """The client has kept its connection waiting for too long. The text is the metric's reason."""


class Connection:
    def __init__(self, node: Node, sock: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._node, self._socket = node, sock
        self._tunnel = Tunnel(tls) if tls else None
        self._client = Client(node)
        self._parser = Parser()
        self._requests: list[Request] = []
        self._unsent: deque[bytes | memoryview] = deque()
        self._unsent_bytes = 0
        self._receive_bytes = _LEAST_RECEIVE_BYTES
        self._has_ended = self._has_new_input = False
        self._opened_s = time.monotonic()

    def serve(self) -> None:
        """Returns when the client has left or has been dropped."""
        dropped = self._node.metrics.dropped
        with self._node.metrics.connections.track_inprogress():
            try:
                self._converse()
            except _Stalled as reason:
                dropped.labels(str(reason)).inc()
            except ssl.SSLError:
                dropped.labels("tls").inc()
            except OSError:
                pass  # The client has gone.

    def _converse(self) -> None:
        try:
            try:
                self._answer_all()
            except Malformed as error:
                self._answer()  # The requests before it.
                self._refuse(error)
        except Error as error:  # Within an MGET's reply, where a client would take an error for a value.
            _log.error("%s", error)
        while self._unsent:
            self._exchange(may_receive=False)
        if not self._has_ended:
            self._linger()

    def _answer_all(self) -> None:
        client, streak = self._client, 0
        while not client.is_leaving:
            has_more = self._take_requests()
            if self._requests:
                streak = streak + 1 if are_local_writes(client, self._requests) else 0
                self._answer()
            if has_more or self._has_new_input or client.is_leaving:  # Answering can take in more.
                continue
            if self._has_ended:
                return
            if streak >= _STREAK and self._send_all():
                streak = 0
                self._node.lane.run(self._socket, self._answer_writes)
            else:
                self._exchange(needs_input=True)

    def _answer(self) -> None:
        requests, self._requests = self._requests, []
        for pieces in answer(self._client, requests):
            self._queue(pieces)
            # Whichever is smaller, the requests or their replies, is what waits for a slow reader.
            while self._unsent_bytes > max(_SEND_BYTES, self._parser.waiting_bytes):
                self._exchange()

    def _answer_writes(self) -> bool:
        """Runs in the lane, so it never waits for the client. False leaves the rest to our own thread."""
        with suppress(BlockingIOError):
            self._parser.feed(self._receive(socket.MSG_DONTWAIT))
        has_more = True
        while has_more:
            has_more = self._take_requests()
            if self._requests and not are_local_writes(self._client, self._requests):
                return False
            requests, self._requests = self._requests, []
            for pieces in answer(self._client, requests):
                self._queue(pieces)
            if not self._send_all():
                return False
        return not self._has_ended

    def _take_requests(self) -> bool:
        """Takes a batch of those that have arrived. Returns whether it may have left some."""
        parser, requests, self._has_new_input = self._parser, self._requests, False
        limit, most = self._node.limits.request_bytes, _BATCH_REQUESTS
        if not self._client.is_trusted:
            limit, most = min(limit, _STRANGER_REQUEST_BYTES), 1
        enough = parser.waiting_bytes - _BATCH_BYTES
        while request := parser.next(limit):
            requests.append(request)
            if len(requests) >= most or parser.waiting_bytes < enough:
                return True
        return False

    def _refuse(self, error: Malformed) -> None:
        text, reason = f"ERR Protocol error: {error}", "malformed"
        if isinstance(error, TooLarge):
            fix = "Send less, or raise --max-request" if self._client.is_trusted else "Authenticate first"
            text, reason = f"{text}. {fix}.", "too_large"
        self._node.metrics.dropped.labels(reason).inc()
        pieces: list[bytes] = []
        encode(Refused(text), pieces, self._client.protocol)
        self._queue(pieces)

    def _queue(self, pieces: list[bytes]) -> None:
        if self._tunnel:
            pieces = self._tunnel.encrypt(pieces)
        self._unsent += pieces
        self._unsent_bytes += sum(map(len, pieces))

    def _exchange(self, *, needs_input: bool = False, may_receive: bool = True) -> None:
        """Sends what the socket takes or, if it takes nothing, waits to send or to receive."""
        if self._unsent and self._send() and not (needs_input and not self._unsent):
            return
        limits, is_trusted = self._node.limits, self._client.is_trusted
        if not self._unsent and is_trusted:
            self._parser.feed(self._receive())
            return
        room = limits.buffer_bytes if is_trusted else _STRANGER_REQUEST_BYTES
        has_room = needs_input or self._unsent_bytes + self._parser.waiting_bytes < room
        may_receive &= has_room and not self._has_ended
        waiter = select.poll()
        waiter.register(self._socket, select.POLLIN * may_receive | select.POLLOUT * bool(self._unsent))
        wait_s = limits.stall_s - (0 if is_trusted else time.monotonic() - self._opened_s)
        if wait_s <= 0 or not (events := waiter.poll(wait_s * 1000)):
            raise _Stalled("slow_reader" if is_trusted else "no_password")
        if may_receive and events[0][1] != select.POLLOUT:
            self._parser.feed(self._receive())

    def _send_all(self) -> bool:
        """Whether the socket has taken all the replies, without waiting."""
        while self._unsent and self._send():
            pass
        return not self._unsent

    def _send(self) -> int:
        unsent = self._unsent
        try:
            sent = left = self._socket.sendmsg(islice(unsent, _SEND_PIECES), (), socket.MSG_DONTWAIT)
        except BlockingIOError:
            return 0
        self._unsent_bytes -= sent
        if not self._unsent_bytes:
            unsent.clear()
            return sent
        while left >= len(unsent[0]):
            left -= len(unsent.popleft())
        unsent[0] = memoryview(unsent[0])[left:]
        return sent

    def _receive(self, flags: int = 0) -> bytes:
        data = self._socket.recv(self._receive_bytes, flags)
        self._receive_bytes = (
            _MOST_RECEIVE_BYTES if len(data) >= _LEAST_RECEIVE_BYTES else _LEAST_RECEIVE_BYTES
        )
        self._has_ended, self._has_new_input = not data, True
        if self._tunnel:
            data = self._tunnel.decrypt(data)
            self._queue([])  # The handshake's answers.
        return data

    def _linger(self) -> None:
        """Closing with bytes unread would reset the connection, and the client would not see why."""
        self._socket.shutdown(socket.SHUT_WR)
        deadline_s = time.monotonic() + _LINGER_S
        with suppress(TimeoutError):
            while (left_s := deadline_s - time.monotonic()) > 0:
                self._socket.settimeout(left_s)
                if not self._socket.recv(_MOST_RECEIVE_BYTES):
                    return
