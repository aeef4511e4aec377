import pytest

from pipeline.job import load_job
from tests.jobs.logs import fifojoin, files


@pytest.fixture
def init(tmp_path):
    """Runs init on two logs."""

    def run(features, actions, *flags, **how):
        return fifojoin("init", tmp_path / "job.toml", *files(tmp_path, features, actions, **how), *flags)

    return run


@pytest.fixture
def proposed(init, tmp_path):
    """The job that init writes for two logs."""

    def propose(*arguments, **how):
        run = init(*arguments, "--force", **how)
        assert run.status == 0, run.raw
        return load_job(tmp_path / "job.toml", kafka=False)

    return propose
