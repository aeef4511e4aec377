"""What a record's value holds: plain bytes, compressed bytes, or nothing because the key was deleted."""

from collections.abc import Sequence
from typing import Literal

PLAIN, TOMBSTONE, ZSTD, LZ4 = range(4)

Compression = Literal["zstd", "lz4"]


def compress(values: Sequence[bytes], compression: Compression) -> tuple[list[bytes], list[int]]:
    """The values to store and their kinds. A value that does not shrink stays as it is."""
    import cramjam

    stored, kinds = [], []
    for value in values:
        if compression == "zstd":
            packed, kind = cramjam.zstd.compress(value, level=1), ZSTD
        else:
            packed, kind = cramjam.lz4.compress_block(value), LZ4
        shrank = len(packed) < len(value)
        stored.append(bytes(packed) if shrank else value)
        kinds.append(kind if shrank else PLAIN)
    return stored, kinds


def decompress(stored: memoryview, kind: int) -> bytes:
    import cramjam

    return bytes(cramjam.zstd.decompress(stored) if kind == ZSTD else cramjam.lz4.decompress_block(stored))
