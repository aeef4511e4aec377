"""How far a reader has come in a job's output. Users know it as a position, and keep it as JSON."""

import logging

import msgspec

from pipeline.errors import Failure, UsageError

log = logging.getLogger(__name__)

VERSION = 1
_START_OVER = "Start without a position (for `fifojoin train`, name a new --model folder)."


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """In one partition."""

    log_id: str  # the commit log's origin, or Kafka's id of the topic
    number: int  # the entry being read, or the next offset
    file: str = ""  # the last of that entry's files that was begun; they are read in order of path
    needed: str = ""  # no unread example is in a folder before this one


class Bookmark(msgspec.Struct, kw_only=True):
    version: int = VERSION
    shard: tuple[int, int] = (0, 1)
    oldest: str = ""  # the output's oldest folder when reading began
    places: dict[int, Place] = {}
    reading: int | None = None  # the partition whose last file is not finished
    records: int = 0  # read of that file. Last, so that `opening` can leave it out

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def opening(self, partition: int) -> bytes:
        """The position inside this partition's file, but for the number of records and a closing brace."""
        return msgspec.structs.replace(self, reading=partition, records=0).encode().removesuffix(b"0}")

    def place(self, partition: int, log_id: str, where: str) -> Place | None:
        place = self.places.get(partition)
        if place and place.log_id != log_id:
            raise foreign(where)
        return place


class _Versioned(msgspec.Struct):
    version: int


def read_bookmark(position: bytes | str | None, shard: tuple[int, int]) -> Bookmark:
    index, count = shard
    if not 0 <= index < count:
        raise UsageError(f"There is no shard {index} of {count}. Write (index, count), with indexes from 0.")
    if not position:
        return Bookmark(shard=(index, count))
    try:
        if (version := msgspec.json.decode(position, type=_Versioned).version) != VERSION:
            raise Failure(
                f"The position has format {version}, and this release reads format {VERSION}.\n"
                "Run the release of fifojoin that wrote it, or a later one."
            )
        bookmark = msgspec.json.decode(position, type=Bookmark)
    except msgspec.DecodeError as error:
        raise Failure(f"The position is damaged: {error}.\n{_START_OVER}") from None
    if bookmark.shard != (index, count):
        raise UsageError(
            f"The position is that of shard {bookmark.shard}, and this reader is shard {(index, count)}, so "
            f"examples would be lost or repeated.\nGive each shard its own position. {_START_OVER}"
        )
    return bookmark


def foreign(where: str) -> Failure:
    return Failure(
        f"The position is not one in {where}: it is from another output, or this one was made anew.\n"
        + _START_OVER
    )


def report_loss(what: str, is_accepted: bool) -> None:
    if not is_accepted:
        raise Failure(
            f"{what}\nTo go on with what is left, pass --accept-data-loss (accept_data_loss=True in Python). "
            "Then raise the output's retention."
        )
    log.warning("%s Going on with what is left.", what)
