"""The demo's steps, and what it says of each."""

import logging
import shlex
import shutil
import sys
import time
from pathlib import Path

from fifokv.extras import install_command
from jobs.demo.audit import audit
from jobs.demo.folder import demo_folder
from jobs.demo.joining import join_traffic
from jobs.demo.traffic import Scenario, Traffic
from jobs.run.logs import configure_logging
from jobs.run.supervisor import StopSignal
from jobs.train.command import train
from jobs.train.loading import has_tensorflow
from jobs.train.settings import Settings
from pipeline.errors import Failure
from pipeline.job import Job, load_job

_UNSEEN = Scenario(10_000, seed=2)


def run_demo(folder: Path, requests: int) -> None:
    stop = StopSignal()
    configure_logging()
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("pipeline.worker.partition").setLevel(logging.ERROR)  # The rejects are on purpose.
    with demo_folder(folder) as path:
        job, quoted = load_job(path), shlex.quote(str(path))
        _join(job, Traffic(Scenario(requests)), stop)
        if has_tensorflow():
            _learn(job, stop)
        else:
            install = install_command("train")
            _say(f"\nTo train a model on them:\n  {install}\n  {_command()} train {quoted} --stop-at-end")
    _say(f"\nThe job file is {path}. To look at the examples:")
    _say(f"  {_command()} inspect {shlex.quote(str(folder / 'out'))}")


def _join(job: Job, traffic: Traffic, stop: StopSignal) -> None:
    size_kb = len(traffic.features(traffic.visits[0])) / 1000
    _say(
        f"Simulated users get {len(traffic.visits):,} recommendations, each logged with {size_kb:.0f} KB of "
        "features, and click by a hidden rule.\nJoining the two logs, through an embedded Kafka broker...\n"
    )
    started_s = time.monotonic()
    status = join_traffic(job, traffic, stop)
    _end_if(stop)
    elapsed_s, lines = time.monotonic() - started_s, audit(job, traffic, status.counts)
    _say(f"  {'':32}{'simulated':>10}{'joined':>10}")
    for what, simulated, found in lines:
        _say(f"  {what:32}{simulated:>10,}{found:>10,}{'' if simulated == found else '   differs'}")
    if any(line.simulated != line.found for line in lines):
        raise Failure("The join's counts differ from what was simulated. Please report this, with the table.")
    _say(f"\nAll counts agree. The join took {elapsed_s:.0f} s.")


def _learn(job: Job, stop: StopSignal) -> None:
    _say("\nTraining a small model on the examples...")
    result = train(job, job.path.parent / "model", Settings(stop_at_end=True, batch_size=128), stop)
    _end_if(stop)
    assert result, "the audit found examples"
    from jobs.demo.exam import examine

    model, rule = examine(job, result.export, Traffic(_UNSEEN))
    _say(f"\n  {f'on {_UNSEEN.requests:,} unseen examples':32}{'AUC':>10}{'log loss':>10}{'mean':>10}")
    for name, score in (("the model", model), ("the hidden rule", rule)):
        _say(f"  {name:32}{score.auc:>10.3f}{score.loss:>10.3f}{score.predicted:>10.3f}")
    _say(f"\nThe model is in {result.export}.")


def _end_if(stop: StopSignal) -> None:
    if stop():
        raise Failure("The demo was stopped. Run it again to start over.")


def _say(text: str) -> None:
    print(text, flush=True)


def _command() -> str:
    """After `make demo`, the command is not on the path."""
    return (
        "fifojoin"
        if shutil.which("fifojoin")
        else shlex.quote(str(Path(sys.executable).with_name("fifojoin")))
    )
