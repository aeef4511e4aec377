"""What `fifojoin explain` has found out. `--json` prints it as it is."""

from typing import Literal

from msgspec import Struct

from pipeline.model import Side

VERSION = 1

LeftOut = Literal["sampled_out", "not_exposed", "dropped_by_hook"]


class Span(Struct):
    start_ms: int
    end_ms: int
    correct_until_ms: int | None
    is_closed: bool
    closes_at_ms: int | None  # on the actions clock; None with on_action
    actions_clock_ms: int | None


class Logged(Struct):
    """A record with the key."""

    partition: int
    offset: int
    time_ms: int | None
    size_bytes: int
    outcome: str
    error: str | None
    is_committed: bool  # If not, the outcome is a forecast.
    is_replayed: bool = False  # The outcome is still the job's own.


class Request(Logged):
    window: Span | None = None
    left_out: dict[LeftOut, list[str]] = {}  # items, or [""] where the job has none


class Action(Logged):
    type: str | None = None
    item: str | None = None
    delay_ms: int | None = None  # after its request, or the nearest one


class Example(Struct):
    time_ms: int
    item: str | None
    correction: str | None
    action_time_ms: int | None
    labels: dict[str, float]
    weight: float
    # published: seen in the output. written: due by the last commit, and not seen. forecast: not due yet.
    # replayed: seen in the replays' output.
    state: Literal["published", "written", "forecast", "replayed"]
    place: str | None


class Coverage(Struct):
    searched: int
    offsets: int


class Story(Struct, kw_only=True):
    version: int = VERSION
    job: str
    key: str
    verdict: list[str] = []
    requests: list[Request] = []
    actions: list[Action] = []
    examples: list[Example] = []
    coverage: dict[Side, Coverage] = {}
    notes: list[str] = []
