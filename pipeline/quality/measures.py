"""What the history tells. Each measure is a ratio of two sums, which add up over minutes and slices."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from pipeline.quality.summary import ACTIONS, EXAMPLES, JOINED, LABEL, POSITIVES, PRESENT, SUM, WEIGHT

Kind = Literal["join_rate", "positive_rate", "rate", "coverage", "mean", "traffic"]


class Measure(NamedTuple):
    kind: Kind
    name: str  # of the label or the feature, if it has one
    above: str
    below: str

    @property
    def metric(self) -> str:
        return ACTIONS if self.below == ACTIONS else EXAMPLES

    @property
    def column(self) -> str:
        return f"{self.kind}.{self.name}" if self.name else self.kind


def measures_of(sums: Iterable[str]) -> list[Measure]:
    measures = []
    for column in sums:
        name = column.partition(".")[2]
        if column == JOINED:
            measures.append(Measure("join_rate", "", JOINED, ACTIONS))
        elif column == POSITIVES:
            measures.append(Measure("positive_rate", "", POSITIVES, WEIGHT))
        elif column.startswith(LABEL):
            measures.append(Measure("rate", name, column, WEIGHT))
        elif column.startswith(PRESENT):
            measures.append(Measure("coverage", name, column, WEIGHT))
        elif column.startswith(SUM):
            measures.append(Measure("mean", name, column, PRESENT + name))
    return measures


def sums_among(columns: Iterable[str]) -> list[str]:
    whole = (EXAMPLES, WEIGHT, POSITIVES, ACTIONS, JOINED)
    return [column for column in columns if column in whole or column.startswith((LABEL, PRESENT, SUM))]
