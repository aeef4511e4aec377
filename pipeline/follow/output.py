"""A job's output as its readers see it: the parse spec, and the examples as they are committed."""

import logging
import os
import time
from collections.abc import Generator
from contextlib import closing
from typing import Literal, Protocol

import msgspec

from pipeline.errors import Failure
from pipeline.follow.bookmark import Bookmark
from pipeline.follow.shelf import open_shelf
from pipeline.job import Job, load_job
from pipeline.output.files import PARSE_SPEC
from pipeline.records.spec import SPEC_VERSION, KnownFeature

log = logging.getLogger(__name__)

_RETRY_S = 1.0


class ParseSpec(msgspec.Struct, frozen=True):
    version: int
    format: Literal["example", "sequence_example"]
    complete: bool  # False where examples may have other features too
    features: list[KnownFeature]


class Follower[Part](Protocol):
    bookmark: Bookmark
    pause_s: float

    @property
    def has_ended(self) -> bool: ...

    def poll(self) -> Part | None: ...

    def close(self) -> None: ...


def load_for_reading(path: str | os.PathLike[str]) -> Job:
    """A reader of files needs no [kafka], nor the passwords that it names."""
    job = load_job(path, kafka=False)
    return load_job(path) if job.output.topic else job


def output_name(job: Job) -> str:
    return job.output.path or f'topic "{job.output.topic}"'


def read_spec(job: Job) -> ParseSpec | None:
    """None until the job has run."""
    try:
        data = _topic_spec(job) if job.output.topic else open_shelf(job).read(PARSE_SPEC)
        spec = None if data is None else msgspec.json.decode(data, type=ParseSpec)
    except OSError as error:
        raise _unreadable(error) from None
    except msgspec.DecodeError as error:
        raise Failure(
            f"The parse spec of {output_name(job)} cannot be read: {error}.\nRun the job to write it again."
        ) from None
    if spec and spec.version != SPEC_VERSION:
        raise Failure(
            f"The parse spec of {output_name(job)} has format {spec.version}, and this release reads "
            f"format {SPEC_VERSION}.\nRun the release of fifojoin that wrote it, or a later one."
        )
    return spec


def require_spec(job: Job) -> ParseSpec:
    if (spec := read_spec(job)) is None:
        raise Failure(
            f"{job.path.name}: there is no output in {output_name(job)} yet.\n"
            "Write some with `fifojoin run` or `fifojoin backfill`."
        )
    return spec


def follow[Part](follower: Follower[Part], is_patient: bool) -> Generator[Part | None]:
    """What there is to read, and None now and then while there is nothing. Patience outlasts an outage."""
    problem = None
    with closing(follower):
        while not follower.has_ended:
            try:
                part = follower.poll()
                problem = None
            except OSError as error:
                if not is_patient:
                    raise _unreadable(error) from None
                if problem is None:
                    log.warning("Waiting for the output: %s", error)
                part, problem = None, str(error)
            yield part
            if part is None and not follower.has_ended:
                time.sleep(_RETRY_S if problem else follower.pause_s)


def _topic_spec(job: Job) -> bytes | None:
    from pipeline.output.topic import TopicDestination

    with closing(TopicDestination(job)) as destination:
        return destination.parse_spec() if destination.latest(0) else None


def _unreadable(error: OSError) -> Failure:
    return Failure(f"Cannot read the output: {error}\nCheck the settings under [output] and [kafka].")
