"""One entry of a partition's commit log, stored as JSON.

Sets of offsets are Roaring bitmaps (the portable 64-bit form), compressed with zlib, in base64.
"""

import base64
import zlib
from typing import Any, Literal

import msgspec
from pyroaring import BitMap64

from pipeline.errors import Failure
from pipeline.join.position import Position

VERSION = 1

# running: its owner goes on. released: the owner stopped. drained: it stopped at the end of the input.
# complete: that input was final, so every window has closed.
State = Literal["running", "released", "drained", "complete"]


class Inputs(msgspec.Struct, frozen=True):
    """What the offsets in an entry refer to."""

    partitions: int
    features_id: str  # Kafka's id of the topic, which a topic of the same name does not share
    actions_id: str

    @property
    def are_files(self) -> bool:
        """A backfill's ids are fingerprints of its files."""
        return self.features_id.startswith("files:")


class File(msgspec.Struct, frozen=True):
    staged: str
    path: str  # once published, below the output's root
    records: int
    size_bytes: int


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    job: str
    partition: int
    number: int
    nonce: str  # tells a writer whose reply was lost whether the entry is its own
    origin: str  # the same in all entries of one log
    claim: int  # the number of the entry with which the owner took the partition
    owner: str
    state: State
    time_ms: int
    inputs: Inputs
    settings: dict[str, Any]
    sealed_ms: int  # no later entry adds an example to a folder before this time
    files: list[File]
    position: Position
    summaries: tuple[bytes, ...] = ()  # for [monitor]: of the examples that this entry commits


class _Versioned(msgspec.Struct):
    version: int


def _encode_offsets(offsets: BitMap64) -> str:
    if not offsets:
        return ""
    offsets.run_optimize()
    return base64.b64encode(zlib.compress(offsets.serialize(), 1)).decode()


def _decode_offsets(_: type, text: str) -> BitMap64:
    return BitMap64.deserialize(zlib.decompress(base64.b64decode(text))) if text else BitMap64()


def encode_entry(entry: Entry) -> bytes:
    return msgspec.json.encode(entry, enc_hook=_encode_offsets)


def decode_entry(data: bytes, name: str) -> Entry:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) != VERSION:
            raise Failure(
                f"{name} has commit log format {version}, and this release reads format {VERSION}.\n"
                "Run the release of fifojoin that wrote it, or a later one."
            )
        return msgspec.json.decode(data, type=Entry, dec_hook=_decode_offsets)
    except (msgspec.DecodeError, zlib.error) as error:
        raise Failure(
            f"{name} is damaged: {error}.\nRestore it from a backup, or start a new job with a new output."
        ) from error
