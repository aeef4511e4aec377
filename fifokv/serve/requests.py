"""Turns the bytes that a client sends into requests. It does no I/O.

    request = "*" count ( CRLF "$" size CRLF bytes ){count} CRLF,  or words on one line

hiredis reads replies, so it takes any type at any depth, and allocates whatever a header asks for. Each
header is therefore checked against the limits here, before hiredis sees it and before its bytes are kept.
"""

import re
import shlex
from collections import deque

import hiredis

Request = list[bytes]

ARGUMENT_BYTES = 64
"""What an argument counts for beyond its bytes, as even an empty one takes memory."""
_LINE_BYTES = 64 * 2**10
_KEPT_BUFFER_BYTES = 2**20
_ARRAY = re.compile(rb"\*(0|[1-9]\d{0,17})(?=\r\n)").match
_ARGUMENT = re.compile(rb"\r\n\$(0|[1-9]\d{0,17})\r\n").match
_UNFINISHED_ARRAY = re.compile(rb"\*\d{0,19}\r?\Z").match
_UNFINISHED_ARGUMENT = re.compile(rb"(\r(\n(\$\d{0,19}\r?)?)?)?\Z").match
_CONTROL = re.compile(rb"[\x00-\x08\x0b-\x1f\\]").search
# A web page can make a browser send HTTP to a loopback port, with commands in the body.
_HTTP = re.compile(rb"(?i)host:|[a-z]+ \S+ HTTP/1\.").match
_BETWEEN_REQUESTS = -1


class Malformed(Exception):
    """The bytes are not a request, so nothing after them can be trusted either."""


class TooLarge(Malformed):
    """A request would pass the limit."""


class Parser:
    def __init__(self) -> None:
        self.waiting_bytes = 0
        """Fed, and not looked at yet."""
        self._waiting: deque[bytes] = deque()
        self._data = b""
        self._at = self._passed = 0  # How far into the data it is checked, and given to hiredis.
        self._arguments_left = _BETWEEN_REQUESTS
        self._request_bytes = 0
        self._reader = _new_reader()

    def feed(self, data: bytes) -> None:
        if self._data or self._waiting:
            self._waiting.append(data)
            self.waiting_bytes += len(data)
        else:
            self._data = data

    def next(self, limit_bytes: int) -> Request | None:
        """None until more is fed. Raises Malformed."""
        while self._data or self._waiting:
            if request := self._parse(limit_bytes):
                return request
            if request is None and not self._move_on():
                break
        return None

    def _move_on(self) -> bool:
        """Lets go of the data that is checked, and takes up the next."""
        end = min(self._at, len(self._data))
        if end > self._passed:
            self._reader.feed(self._data, self._passed, end - self._passed)
        self._data, self._at, self._passed = self._data[end:], self._at - end, 0
        if not self._waiting:
            return False
        self.waiting_bytes -= len(self._waiting[0])
        self._data += self._waiting.popleft()
        return True

    def _parse(self, limit_bytes: int) -> Request | None:
        """None at the end of the data. An empty line gives an empty request."""
        data, at, left, size = self._data, self._at, self._arguments_left, self._request_bytes
        if at >= len(data):
            return None
        if left == _BETWEEN_REQUESTS:
            if not (header := _ARRAY(data, at)):
                return self._parse_line(limit_bytes)
            at, left = header.end(), int(header[1])
            size = left * ARGUMENT_BYTES
        while left and (header := _ARGUMENT(data, at)):
            length = int(header[1])
            at, left, size = header.end() + length, left - 1, size + length
        if size > limit_bytes:
            raise TooLarge(f"a request of {size:,} bytes or more is over the limit of {limit_bytes:,}")
        if left or not data.startswith(b"\r\n", at):
            if not (_UNFINISHED_ARGUMENT(data, at) if left else data[at : at + 2] in (b"", b"\r")):
                wanted = "'$' and a length" if left else "the end of the request"
                raise Malformed(f"expected {wanted}, got {data[at : at + 16]!r}")
            self._at, self._arguments_left, self._request_bytes = at, left, size
            return None
        at += 2
        # No further, as hiredis moves all that follows after each request.
        self._reader.feed(data, self._passed, at - self._passed)
        if at == len(data):
            self._data, at = b"", 0
        self._at = self._passed = at
        self._arguments_left = _BETWEEN_REQUESTS
        request: Request = self._reader.gets()
        if size > _KEPT_BUFFER_BYTES:
            self._reader = _new_reader()
        return request

    def _parse_line(self, limit_bytes: int) -> Request | None:
        data, at, limit_bytes = self._data, self._at, min(limit_bytes, _LINE_BYTES)
        if data.startswith(b"*", at):
            if _UNFINISHED_ARRAY(data, at):
                return None
            raise Malformed(f"expected a count after '*', got {data[at : at + 16]!r}")
        if (end := data.find(b"\n", at, at + limit_bytes)) < 0:
            if len(data) - at >= limit_bytes:
                raise Malformed(f"an inline command is over the limit of {limit_bytes:,} bytes")
            return None
        self._at = self._passed = end + 1
        line = data[at:end].removesuffix(b"\r")
        if _HTTP(line):
            raise Malformed("this port speaks the Redis protocol, not HTTP")
        if _CONTROL(line):
            raise Malformed("an inline command must be plain words. Send other bytes in an array")
        try:
            return [word.encode("latin-1") for word in shlex.split(line.decode("latin-1"))]
        except ValueError:
            raise Malformed("unbalanced quotes in request") from None


def _new_reader() -> hiredis.Reader:
    reader = hiredis.Reader()
    reader.setmaxbuf(0)  # Or else it frees its buffer after each large request, and grows it again.
    return reader
