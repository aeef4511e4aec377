"""Downloads and builds that are made once per user and kept outside the checkout."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cached_folder(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled. It is built again only for another `recipe`."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fifojoin"
    root.mkdir(parents=True, exist_ok=True)
    folder = root / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    # A mark rather than a rename, because a virtual environment cannot be moved.
    complete = folder / ".complete"
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            complete.touch()
    return folder
