"""What a command answers, and its bytes in RESP2 and RESP3. A value is never copied here."""

from collections.abc import Iterator
from dataclasses import dataclass

_SMALL_BYTES = 4096
"""Below this, a copy costs less than a piece of its own."""


class Refused(Exception):
    """An error reply. Its first word is the code that clients tell errors by. Nothing has changed."""


class Unavailable(Refused):
    """A wait has run out, and would again for each of the requests that shared it."""


@dataclass(frozen=True)
class Stream:
    """An array that may be too large to hold, so its items are made as they are sent."""

    count: int
    parts: Iterator[list[Reply]]


# Text is a status, such as OK. Bytes are a value.
type Reply = bytes | str | int | Refused | Stream | list[Reply] | dict[bytes, Reply] | None


def quoted(text: bytes) -> str:
    """A client's bytes, fit for one line of an error."""
    return repr(text[:64])[1:]


def encode(reply: Reply, pieces: list[bytes], protocol: int) -> None:
    """Appends the reply or, of a stream, only its header."""
    if isinstance(reply, bytes):
        if len(reply) < _SMALL_BYTES:
            pieces.append(b"$%d\r\n%b\r\n" % (len(reply), reply))
        else:
            pieces += b"$%d\r\n" % len(reply), reply, b"\r\n"
    elif isinstance(reply, str):
        pieces.append(b"+%b\r\n" % reply.encode())
    elif reply is None:
        pieces.append(b"_\r\n" if protocol == 3 else b"$-1\r\n")
    elif isinstance(reply, int):
        pieces.append(b":%d\r\n" % reply)
    elif isinstance(reply, Refused):
        pieces.append(b"-%b\r\n" % " ".join(str(reply).splitlines()).encode(errors="replace"))
    elif isinstance(reply, Stream):
        pieces.append(b"*%d\r\n" % reply.count)
    elif isinstance(reply, dict):
        pieces.append(b"%%%d\r\n" % len(reply) if protocol == 3 else b"*%d\r\n" % (2 * len(reply)))
        for name, value in reply.items():
            encode(name, pieces, protocol)
            encode(value, pieces, protocol)
    else:
        pieces.append(b"*%d\r\n" % len(reply))
        for item in reply:
            encode(item, pieces, protocol)
