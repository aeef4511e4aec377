"""The cells of the table: a shape of input, a job and a number of workers each."""

from dataclasses import dataclass, replace

from benchmarks.join.workload import GIB, JOBS, KIB, MIB, Shape


@dataclass(frozen=True)
class Cell:
    shape: Shape
    job: str = "on_action"
    workers: int = 1

    def __str__(self) -> str:
        shape = self.shape
        return (
            f"{shape.record_bytes / KIB:g} KiB {shape.content} {shape.format}, {self.job}, "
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
