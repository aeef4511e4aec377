"""TLS as a change of bytes, so that a connection treats its socket alike with and without it."""

import ssl
from contextlib import suppress

_RECORD_BYTES = 16 * 2**10


class Tunnel:
    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def decrypt(self, data: bytes) -> bytes:
        """Raises SSLError. The first calls do the handshake, whose answers come out of `encrypt`."""
        self._incoming.write(data)
        parts = []
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while part := self._ssl.read(_RECORD_BYTES):
                parts.append(part)
        return b"".join(parts)

    def encrypt(self, pieces: list[bytes]) -> list[bytes]:
        if pieces:
            self._ssl.write(b"".join(pieces))
        return [self._outgoing.read()] if self._outgoing.pending else []
