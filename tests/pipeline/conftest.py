from contextlib import ExitStack, closing

import pytest

from tests.rig import Rig, make_job


@pytest.fixture
def rig(tmp_path):
    """Makes a Rig: from a job, or from changes to the usual one."""
    with ExitStack() as cleanup:

        def make(job=None, name="a", destination=None, number=0, partitions=1, **changes):
            made = Rig(job or make_job(tmp_path, **changes), name, destination, number, partitions)
            return cleanup.enter_context(closing(made))

        yield make
