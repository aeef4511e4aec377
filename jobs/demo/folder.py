"""The demo's folder. A mark in it says that the demo may replace what it wrote there before."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path

from pipeline.errors import Failure, UsageError

_MARK = ".fifojoin-demo"
_MADE = ("out", "state", "model")


@contextmanager
def demo_folder(folder: Path) -> Iterator[Path]:
    """Yields the job file, with nothing of an earlier run beside it."""
    with ExitStack() as cleanup:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / _MARK).exists() and any(folder.iterdir()):
                raise UsageError(
                    f"{folder} holds files that the demo did not make.\nName a new or empty folder."
                )
            fcntl.flock(cleanup.enter_context((folder / _MARK).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            for name in _MADE:
                if (folder / name).exists():
                    shutil.rmtree(folder / name)
            (folder / "job.toml").write_bytes(files("jobs.demo").joinpath("job.toml").read_bytes())
        except BlockingIOError:
            raise Failure(
                f"Another demo is running in {folder}.\nWait for it, or name another folder."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot use {folder}: {error}.\nName a new or empty folder.") from None
        # The store is a cache of a broker that ends with the demo.
        cleanup.callback(shutil.rmtree, folder / "state", ignore_errors=True)
        yield folder / "job.toml"
