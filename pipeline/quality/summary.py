"""What one commit's examples add up to, by minute and slice. Stored and sent as zlib(MessagePack)."""

import zlib
from collections.abc import Sequence

import msgspec

from pipeline.errors import Failure

VERSION = 1
MINUTE_MS = 60_000
OTHER = "(other)"

# The two metrics, and the sums of each. Those of a label or a feature are its name after a prefix.
EXAMPLES, ACTIONS = "examples", "actions"
WEIGHT, POSITIVES, JOINED = "total_weight", "positives", "joined"
LABEL, PRESENT, SUM = "label.", "present.", "sum."

Slice = tuple[str | None, ...]
"""A value for each tag. None where the example lacks it."""


class Row(msgspec.Struct, array_like=True):
    metric: str
    minute_ms: int
    slice: Slice  # empty for the actions, of which one that finds no request has no tags
    sums: dict[str, float]


class Summary(msgspec.Struct, kw_only=True):
    version: int = VERSION
    job: str
    log: str  # the commit log that it is from
    place: tuple[int, int]  # the entry's number, and which of its summaries this is
    tags: tuple[str, ...]
    rows: list[Row]


class _Versioned(msgspec.Struct):
    version: int


def encode_summary(summary: Summary) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(summary), 1)


def decode_summary(data: bytes) -> Summary | None:
    """None for a message that is no summary."""
    try:
        data = zlib.decompress(data)
        if (version := msgspec.msgpack.decode(data, type=_Versioned).version) != VERSION:
            raise Failure(
                f"A summary has format {version}, and this release reads format {VERSION}.\n"
                "Run the monitor with the workers' release of fifojoin."
            )
        return msgspec.msgpack.decode(data, type=Summary)
    except msgspec.DecodeError, zlib.error:
        return None


class SliceLimit:
    """Admits the first values of each tag and the first slices, and folds the rest into OTHER."""

    def __init__(self, tag_count: int, max_values: int, max_slices: int) -> None:
        self._values: Sequence[set[str | None]] = [set() for _ in range(tag_count)]
        self._max_values, self._max_slices = max_values, max_slices
        self._slices: set[Slice] = set()

    def admit(self, values: Slice) -> Slice:
        if values in self._slices:
            return values
        values = tuple(
            value if value is None or value in seen or len(seen) < self._max_values else OTHER
            for value, seen in zip(values, self._values, strict=True)
        )
        if values not in self._slices and len(self._slices) >= self._max_slices:
            return (OTHER,) * len(values)
        self._slices.add(values)
        for value, seen in zip(values, self._values, strict=True):
            if value not in (None, OTHER):
                seen.add(value)
        return values
