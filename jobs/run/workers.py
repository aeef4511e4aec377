"""A machine's workers, as tasks for the supervisor."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import fifokv
from jobs.run.supervisor import Task
from pipeline.metrics.status import Status
from pipeline.worker.plan import Plan
from pipeline.worker.process import Worker, worker_folder


def worker_tasks(plan: Plan) -> dict[str, Task]:
    """Also deletes the stores of an earlier run with more workers, which would never expire."""
    used = {worker_folder(plan, index) for index in range(plan.workers)}
    for folder in set(plan.job.store.path.glob("worker-*/")) - used:
        with suppress(fifokv.Error), fifokv.open(folder / "features"):
            shutil.rmtree(folder)
    return {f"Worker {index}": partial(_work, plan, index) for index in range(plan.workers)}


def _work(plan: Plan, index: int, should_stop: Callable[[], bool], report: Callable[[Status], None]) -> None:
    Worker(plan, index, should_stop, report).run()
