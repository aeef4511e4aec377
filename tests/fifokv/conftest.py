import os
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def memory_path():
    """A folder in which syncs are free, for tests that open thousands of stores."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        yield Path(folder)
