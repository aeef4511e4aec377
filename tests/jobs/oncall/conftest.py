import sys
from contextlib import closing

import pytest

from tests.jobs.oncall.watched import Watched


@pytest.fixture
def service(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())  # A hook adds the job's folder.
    with closing(Watched(broker, tmp_path)) as service:
        yield service
