"""The hashes by which Kafka's clients place a key. Its partition is the hash modulo their number."""

import zlib
from collections.abc import Callable, Mapping

Partitioner = Callable[[bytes], int]

_MASK = 2**32 - 1


def murmur2(key: bytes) -> int:
    multiplier, whole = 0x5BD1E995, len(key) - len(key) % 4
    state = 0x9747B28C ^ len(key)
    for start in range(0, whole, 4):
        word = int.from_bytes(key[start : start + 4], "little") * multiplier & _MASK
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & _MASK
    if whole < len(key):
        state = (state ^ int.from_bytes(key[whole:], "little")) * multiplier & _MASK
    state = (state ^ state >> 13) * multiplier & _MASK
    return (state ^ state >> 15) & _MASK >> 1


def _fnv1a(key: bytes) -> int:
    state = 0x811C9DC5
    for byte in key:
        state = (state ^ byte) * 0x01000193 & _MASK
    return min(state, 2**32 - state)  # the absolute value of a signed 32-bit number


PARTITIONERS: Mapping[str, Partitioner] = {
    "Java's partitioner (murmur2_random in librdkafka)": murmur2,
    "librdkafka's default partitioner (CRC32)": zlib.crc32,
    "Sarama's partitioner (fnv1a_random in librdkafka)": _fnv1a,
}
