"""A rejected record, as one line of JSON."""

import base64
from collections.abc import Mapping

import msgspec

from pipeline.model import Reason


def reject_line(
    reason: Reason, error: str, source: Mapping[str, object], payload: bytes | None, max_bytes: int | None
) -> bytes:
    """The payload is text where it is UTF-8, and base64 otherwise. One that cannot fit is left out."""
    line: dict[str, object] = {
        "reason": reason,
        "error": error.encode(errors="replace").decode(),
        "source": source,
    }
    try:
        shown: dict[str, object] = {"payload": None if payload is None else payload.decode()}
    except UnicodeDecodeError:
        shown = {"payload": base64.b64encode(payload or b"").decode(), "payload_encoding": "base64"}
    encoded = msgspec.json.encode(line | shown)
    if max_bytes is not None and len(encoded) > max_bytes:
        return msgspec.json.encode(line | {"payload": None, "payload_bytes": len(payload or b"")})
    return encoded
