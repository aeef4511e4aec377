"""`fifojoin train` from start to stop."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from jobs.run.logs import configure_logging
from jobs.run.supervisor import StopSignal
from jobs.train.loading import load_tensorflow, require_tensorflow
from jobs.train.settings import Settings
from pipeline.errors import Failure
from pipeline.follow.output import load_for_reading, output_name, read_spec, require_spec
from pipeline.job import Job

if TYPE_CHECKING:
    from jobs.train.trainer import Result

log = logging.getLogger(__name__)


def run_training(path: Path, model: Path | None, settings: Settings, accept_data_loss: bool) -> None:
    stop = StopSignal()
    configure_logging()
    job = load_for_reading(path)
    require_tensorflow()
    if settings.stop_at_end:
        require_spec(job)  # Before the slow import.
    elif not _await_output(job, stop):
        return
    if job.join.emit == "on_action":
        log.warning(
            'With emit = "on_action" an example is one action, so the model predicts an action\'s labels, '
            "not whether there will be one."
        )
    result = train(job, model or job.path.parent / "model", settings, stop, accept_data_loss)
    if result is None:
        if settings.stop_at_end and not stop():
            raise Failure(
                f"There are no examples to learn from in {output_name(job)}.\n"
                "If the job has read its input, its windows may still be open: see --close-windows."
            )
        return
    log.info(
        "Learned from %s examples in this run, and %s in all.",
        f"{result.scores.examples:,}",
        f"{result.examples:,}",
    )
    for score in result.scores.labels.values() if result.scores.examples else ():
        print(score)
    print(f"Exported {result.export}")


def train(
    job: Job, model: Path, settings: Settings, should_stop: Callable[[], bool], accept_data_loss: bool = False
) -> Result | None:
    load_tensorflow()
    import tensorflow as tf

    from jobs.train.folder import ModelFolder
    from jobs.train.source import Source
    from jobs.train.trainer import Trainer

    source = Source(job, accept_data_loss=accept_data_loss)
    try:
        with ModelFolder(model) as folder:
            return Trainer(source, folder, settings).run(should_stop)
    except (OSError, tf.errors.ResourceExhaustedError) as error:
        raise Failure(
            f"Cannot keep the model in {model}: {error}\nMake room, or name another --model."
        ) from None


def _await_output(job: Job, should_stop: Callable[[], bool]) -> bool:
    if read_spec(job) is None:
        log.info("Waiting for the job to write to %s.", output_name(job))
        while not should_stop() and read_spec(job) is None:
            time.sleep(1)
    return not should_stop()
