"""Joins the first share of the keys in this process, and each other share in a process of its own."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection

import fifokv
from jobs.backfill.joining import FileJoin, Share
from jobs.backfill.outcome import Outcome
from jobs.backfill.progress import Bars
from pipeline.errors import Failure
from pipeline.join.rows import RowsFailed
from pipeline.model import Formats
from pipeline.records import formats_for
from pipeline.worker.tuning import tune_process

_AGAIN = "run it again. No example will be doubled."


@contextmanager
def explained() -> Iterator[None]:
    """Turns a fault of the disk, the store or the output into a Failure."""
    try:
        yield
    except fifokv.Full as error:
        raise Failure(
            f"{error}\nA backfill stores all of its input until it ends. "
            "Check max_size and path under [store]."
        ) from None
    except (OSError, fifokv.Error, RowsFailed) as error:
        raise Failure(
            f"The backfill cannot go on: {error}\nCheck [output] and [store], then {_AGAIN}"
        ) from None


def join_shares(shares: Sequence[Share], formats: Formats, bars: Bars) -> Outcome:
    """No worker outlives this call."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as cleanup:
        replies = []
        for share in shares[1:]:
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(share, theirs))
            process.start()
            theirs.close()
            cleanup.callback(ours.close)
            cleanup.callback(process.join)
            cleanup.callback(process.kill)
            replies.append(ours)
        outcome = FileJoin(shares[0], formats, bars).run()
        for reply in replies:
            try:
                result = reply.recv()
            except EOFError, ConnectionError:
                raise Failure(
                    f"A worker has died, perhaps for lack of memory.\nUse fewer, and {_AGAIN}"
                ) from None
            if isinstance(result, Failure):
                raise result
            outcome.add(result)
    return outcome


def _work(share: Share, parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent gets it too, and ends this process.
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    tune_process()
    try:
        with explained():
            parent.send(FileJoin(share, formats_for(share.job), Bars(shown=False)).run())
    except Failure as failure:
        parent.send(failure)


def _exit_with(parent: Connection) -> None:
    parent.poll(None)  # It sends nothing, so this returns only once it is gone.
    os._exit(1)
