"""A job's stored requests as an SQL table, and the index and the views that workers keep for it."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fifokv.sql.database import Database

__all__ = ["connect"]


def connect(path: str | os.PathLike[str]) -> Database:
    """Opens a job file's store, a job's or a worker's folder, or any fifokv store, as it is now."""
    import fifokv.sql

    folder = Path(path)
    if (folder / "store.json").exists():
        return fifokv.sql.connect(folder)

    from pipeline.job import load_job
    from pipeline.query.copies import open_copies
    from pipeline.query.source import RequestsSource

    if folder.is_file():
        folder = load_job(folder, kafka=False).store.path
    with ExitStack() as cleanup:
        source = RequestsSource(*open_copies(folder, cleanup))
        return fifokv.sql.connect_sources({"requests": lambda: source}, cleanup)
