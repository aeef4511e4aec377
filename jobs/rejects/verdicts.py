"""What a replay did with each rejected record. `--json` prints the summary as it is."""

from typing import Literal

from msgspec import Struct

from pipeline.model import Side

Verdict = Literal[
    "replayed",
    "with_request",
    "done_before",
    "no_example",
    "not_yet",
    "still_invalid",
    "window_closed",
    "no_request",
    "deleted",
    "actions_deleted",
    "output_deleted",
]

MEANINGS: dict[Verdict, str] = {
    "replayed": "gave new examples",
    "with_request": "counted in the window of a rejected request",
    "done_before": "replayed before, or the job has written their examples",
    "no_example": "give no example under the job's rules",
    "not_yet": "the job still has the state for their request's time. Replay again after the TTL",
    "still_invalid": "still fail. Mend the job file, its schema or its hook, or give --fix",
    "window_closed": "their window has closed, and a written example never changes",
    "no_request": "no usable request has their key, item and time. If it was rejected, mend it too",
    "deleted": "Kafka has deleted them",
    "actions_deleted": "Kafka has deleted actions of their window, so the labels could be wrong",
    "output_deleted": "the output's retention has passed their time, so an example could be doubled",
}


class Tally(Struct):
    side: Side
    verdict: Verdict
    records: int = 0
    error: str | None = None  # the first


class Summary(Struct, kw_only=True):
    version: int = 1
    dry_run: bool
    output: str
    examples: int = 0
    tallies: list[Tally] = []

    def count(self, side: Side, verdict: Verdict, error: str | None = None, records: int = 1) -> None:
        if not records:
            return
        tally = next((t for t in self.tallies if (t.side, t.verdict) == (side, verdict)), None)
        if tally is None:
            self.tallies.append(tally := Tally(side, verdict, error=error))
        tally.records += records
