"""`python -m benchmarks.calibration`: whether the trainer finds a known rate, despite sampling and delays.

Simulated logs go through `fifojoin backfill` and the reference trainer. As it learns, its mean prediction
on visits that it never sees is set against the hidden rule's.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from jobs.backfill.program import run_backfill
from jobs.demo.logs import write_files
from jobs.demo.traffic import Scenario, Traffic
from jobs.train.loading import load_tensorflow
from jobs.train.settings import Settings
from pipeline.job import load_job

TOLERANCE = 0.05
RIGHT, NAIVE, UNCORRECTED = "weights and corrections", "both ignored", "weights, no corrections"

_HOUR_S = 3600
_END_MS = 1_780_000_000_000
_POINTS = 100
_JOB = """
name = "calibration"
features.key = "request_id"
features.time = "ts"
actions = {{ key = "request_id", time = "ts" }}
labels.click = {{}}

[features.fields]
device = "string"
user = {{ favourite = "string", vector = "float" }}
item = {{ id = "string", category = "string", price = "float" }}

[join]
window = "1h"
negative_rate = 0.1
{corrections}
"""


@dataclass(frozen=True)
class Run:
    curve: list[tuple[float, float]]  # the share of the output learned, and the mean prediction then
    exported: float  # the SavedModel's mean prediction
    online: float  # the mean of the predictions made before learning, as the trainer reports it
    report: str


def measure(folder: Path, requests: int, seed: int, names: list[str]) -> tuple[float, dict[str, Run]]:
    """The true rate, and what each way of training makes of it."""
    load_tensorflow()
    shape: dict[str, Any] = {"is_large": False, "has_faults": False}
    scenario = Scenario(requests, 14 * 24 * _HOUR_S, 3 * _HOUR_S, 24 * _HOUR_S, seed=seed, **shape)
    logs = write_files(Traffic(scenario, _END_MS), folder)
    unseen = Traffic(Scenario(5000, seed=seed + 1000, **shape), _END_MS)
    runs = {}
    for index, name in enumerate(names):
        is_corrected = name != UNCORRECTED
        path = folder / ("corrected" if is_corrected else "uncorrected") / "job.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(_JOB.format(corrections='correct_until = "24h"' if is_corrected else ""))
        entry = run_backfill(path, [str(logs["features"])], [str(logs["actions"])])
        examples = sum(file.records for file in entry.files)
        runs[name] = _train(path, folder / f"model-{index}", examples, unseen, is_naive=name == NAIVE)
    return statistics.fmean(visit.chance for visit in unseen.visits), runs


def _train(path: Path, model: Path, examples: int, unseen: Traffic, is_naive: bool) -> Run:
    from jobs.demo.exam import as_examples, examine
    from jobs.train.folder import ModelFolder
    from jobs.train.learner import Learner
    from jobs.train.source import Source
    from jobs.train.trainer import Trainer

    job = load_job(path, kafka=False)
    source, serialized = Source(job), as_examples(job, unseen)
    if is_naive:  # A trainer that does not know these two takes every example at face value.
        kept = [f for f in source.spec.features if f.name not in ("sample_weight", "join_correction")]
        source.spec = replace(source.spec, features=kept)
    curve: list[tuple[float, float]] = []

    def watch(learner: Learner, learned: int) -> None:
        if learned >= len(curve) * max(examples / _POINTS, 1000):
            curve.append((learned / examples, float(learner.serve(serialized)["click"].numpy().mean())))

    with ModelFolder(model) as folder:
        result = Trainer(source, folder, Settings(stop_at_end=True), watch).run(lambda: False)
    assert result, "the backfill wrote examples"
    exported, _ = examine(job, result.export, unseen)
    return Run(curve, exported.predicted, result.scores.labels["click"].predicted, str(result.scores))


def figure(truth: float, runs: dict[str, Run]) -> str:
    left, right, top, bottom, most = 56, 560, 40, 300, 0.6
    colours = {RIGHT: "#0072b2", NAIVE: "#d55e00", UNCORRECTED: "#8a5a9e"}

    def y(rate: float) -> float:
        return round(bottom - (bottom - top) * min(rate, most) / most, 1)

    def text(at_x: float, at_y: float, words: str, anchor: str = "start", colour: str = "#333") -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 350"',
        'font-family="sans-serif" font-size="13">',
        '<rect width="790" height="350" fill="white"/>',
        text(12, 20, "Mean predicted click rate on unseen visits, during training"),
        text((left + right) / 2, bottom + 40, "share of the output learned", "middle"),
    ]
    for tenth in range(7):
        parts.append(f'<path d="M{left} {y(tenth / 10)}H{right}" stroke="#e4e4e4"/>')
        parts.append(text(left - 8, y(tenth / 10) + 4, f"{tenth / 10:.1f}", "end"))
    parts += [text(left + (right - left) * n / 4, bottom + 20, f"{25 * n}%", "middle") for n in range(5)]
    for name, run in runs.items():
        points = " ".join(f"{left + (right - left) * share:.1f},{y(rate)}" for share, rate in run.curve)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colours[name]}" stroke-width="2"/>')
        parts.append(
            text(right + 8, y(run.exported) + 10, f"{name}: {run.exported:.3f}", colour=colours[name])
        )
    parts.append(f'<path d="M{left} {y(truth)}H{right}" stroke="black" stroke-dasharray="5 4"/>')
    parts.append(text(right + 8, y(truth) - 6, f"true rate (dashed): {truth:.3f}"))
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    options = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    options.add_argument("--requests", type=int, default=500_000)
    options.add_argument("--seed", type=int, default=1)
    options.add_argument("--figure", type=Path, help="where to write a plot, as SVG")
    chosen = options.parse_args()
    with tempfile.TemporaryDirectory(prefix="fifojoin-calibration-") as folder:
        truth, runs = measure(Path(folder), chosen.requests, chosen.seed, [RIGHT, NAIVE, UNCORRECTED])
    print(f"True rate: {truth:.4f}")
    for name, run in runs.items():
        print(f"{name}: {run.exported:.4f} ({run.exported / truth - 1:+.1%})\n  It reported {run.report}")
    if chosen.figure:
        chosen.figure.write_text(figure(truth, runs))
    if any(abs(mean / truth - 1) > TOLERANCE for mean in (runs[RIGHT].online, runs[RIGHT].exported)):
        sys.exit(f"The mean prediction is more than {TOLERANCE:.0%} from the truth.")


if __name__ == "__main__":
    main()
