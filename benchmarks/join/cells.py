"""The cells of the table: a shape of input, a job and a number of workers each."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.join.workload import GIB, JOBS, KIB, MIB, Shape


@dataclass(frozen=True)
class Cell:
    shape: Shape
    job: str = "on_action"
    workers: int = 1
    # After the first round, a peer that has less than this share of fifojoin's throughput is not run again.
    keep_up: float = 0.0
    is_alone: bool = False  # only fifojoin runs, to be compared with itself in another cell

    def __str__(self) -> str:
        shape = self.shape
        return (
            f"{shape.record_bytes / KIB:g} KiB {shape.kind}, {self.job}, "
            f"{shape.total_bytes / GIB:.3g} GiB with {shape.state_bytes / GIB:.3g} in the window, "
            f"{shape.partitions} partitions, {self.workers} worker{'s' * (self.workers > 1)}"
        )


_EXAMPLE = Shape()
_JSON = replace(_EXAMPLE, format="json")
# Where the cost is in the records or in their parts, a smaller input takes as long.
_SMALLER = replace(_EXAMPLE, total_bytes=3 * GIB)

# Cells with one shape stand together, so that it is loaded once.
TABLE = [
    *(Cell(_EXAMPLE, job) for job in JOBS),
    Cell(_EXAMPLE, workers=2),
    *(Cell(_JSON, job) for job in JOBS),
    Cell(replace(_SMALLER, record_bytes=4 * KIB)),
    Cell(replace(_EXAMPLE, record_bytes=512 * KIB)),
    Cell(replace(_EXAMPLE, partitions=64)),
    Cell(replace(_EXAMPLE, state_bytes=_EXAMPLE.state_bytes // 10)),
    Cell(replace(_SMALLER, format="json", content="realistic")),
    Cell(replace(_SMALLER, format="json", content="items"), "sampled"),
]
QUICK = [Cell(Shape(total_bytes=1536 * MIB, state_bytes=512 * MIB))]

_HEADLINE = Shape(total_bytes=4 * GIB)


def _small(total_mib: int, **changes: Any) -> Shape:
    return Shape(total_bytes=total_mib * MIB, state_bytes=total_mib * MIB // 2, **changes)


# The same table in half an hour on two cores: the first cell in full, and the others with less.
BRIEF_MINUTES = 25
BRIEF_LIMIT_S = 90  # Quix Streams sometimes stalls for good.
BRIEF = [
    Cell(_HEADLINE),
    *(
        replace(cell, keep_up=0.6)
        for cell in (
            Cell(replace(_HEADLINE, state_bytes=_HEADLINE.state_bytes // 10), is_alone=True),
            Cell(_small(2048), "sampled"),
            Cell(_small(2048), "all_negatives"),
            Cell(_small(2048), workers=2),
            Cell(_small(512, record_bytes=4 * KIB)),
            Cell(_small(1536, record_bytes=512 * KIB)),
            Cell(_small(1536, partitions=64)),
            Cell(_small(384, format="json", content="items"), "sampled"),
            *(Cell(_small(1536, format="json"), job) for job in JOBS),
            Cell(_small(1024, format="json", content="realistic")),
        )
    ),
]
