"""What `fifojoin status` has found. `--json` prints it as it is. None stands for what is not known."""

from typing import Literal

from msgspec import Struct

from pipeline.model import Side

VERSION = 1

# abandoned: its owner has gone without a word. moving: and the group has given it to another.
State = Literal["running", "moving", "abandoned", "stopped", "complete"]
JobState = Literal["new", "running", "stopped", "complete"]


class Progress(Struct):
    """One log of one partition."""

    read: int
    offset: int  # the next after the last commit
    replay_offset: int  # where a store that is lost would be refilled from
    clock_ms: int | None
    newest_ms: int | None
    oldest_offset: int | None = None  # that Kafka has
    lag: int | None = None


class Partition(Struct):
    partition: int
    state: State
    owner: str
    commit: int
    commit_ms: int
    open_windows: int
    waiting_actions: int
    first_ms: int | None  # of the first request
    horizon_ms: int | None  # the state for older requests has gone, so they can be replayed
    features: Progress
    actions: Progress

    def of(self, side: Side) -> Progress:
        return self.features if side == "features" else self.actions


class Lag(Struct):
    """The times are Kafka's timestamps, in the partition that is furthest behind."""

    records: int
    unread_since_ms: int | None = None  # of the first record that no commit covers
    behind_ms: int | None = None  # from that record to the last
    margin_ms: int | None = None  # to that record from the oldest, where Kafka has begun to delete


class Recent(Struct):
    seconds: float
    counts: dict[str, int]


class Problem(Struct):
    level: Literal["error", "warning"]
    code: str
    text: str
    fix: str


class Report(Struct, kw_only=True):
    version: int = VERSION
    job: str
    output: str
    time_ms: int
    state: JobState = "new"
    is_backfill: bool = False
    problems: list[Problem] = []
    counts: dict[str, int] = {}
    recent: Recent | None = None
    open_windows: int = 0
    waiting_actions: int = 0
    lag: dict[Literal["features", "actions", "router"], Lag] = {}
    workers: int | None = None
    routers: int | None = None
    final_before_ms: int | None = None  # the folders before this time will not change
    partitions: list[Partition] = []
    unclaimed: list[int] = []  # partitions with no commit
