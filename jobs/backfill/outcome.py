"""What came of a backfill's input, or of one worker's share of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from jobs.backfill.inputs import FileLog
from pipeline.join.position import Position
from pipeline.model import SIDES, Side
from pipeline.output.entry import File


@dataclass
class Outcome:
    position: Position = field(default_factory=Position.start)
    files: list[File] = field(default_factory=list)
    # By side and by reason, or "ignored": the first such record's offset, and its error.
    firsts: dict[tuple[Side, str], tuple[int, str]] = field(default_factory=dict)

    def note(self, side: Side, what: str, offset: int, error: str = "") -> None:
        self.firsts[side, what] = min((offset, error), self.firsts.get((side, what), (offset, error)))

    def add(self, other: Outcome) -> None:
        self.files += other.files
        for (side, what), first in other.firsts.items():
            self.note(side, what, *first)
        for name, count in other.position.counts.items():
            self.position.counts[name] += count
        self.position.failed |= other.position.failed
        for side in SIDES:
            ours, theirs = self.position.of(side), other.position.of(side)
            ours.offset, ours.newest_ms = (
                max(ours.offset, theirs.offset),
                max(ours.newest_ms, theirs.newest_ms),
            )
            ours.skipped |= theirs.skipped

    def warnings(self, logs: Mapping[Side, FileLog]) -> Iterator[str]:
        """What may have kept records out of the examples, or made them all negatives."""
        counts = self.position.counts
        for (side, what), (offset, error) in self.firsts.items():
            some, first = f"{counts[f'{side}.{what}']:,} of the {side}", logs[side].place(offset)
            if what == "ignored":
                yield f"Ignored {some}, whose type the job does not name. The first: {first}"
            else:
                yield f"Rejected {some} as {what}. The first: {first}: {error}"
        empty = [side for side in SIDES if not counts[f"{side}.read"]]
        for side in empty:
            yield f"The files of the {side} hold no records. Check the export that wrote them."
        if not empty and not counts["actions.joined"]:
            yield "No action was joined. Check the keys, the labels' types, the time zones and the window."
