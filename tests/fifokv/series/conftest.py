from datetime import timedelta

import pytest

import fifokv
from fifokv.series import open_table


@pytest.fixture
def store(tmp_path):
    with fifokv.open(tmp_path / "store", buffer_bytes=2**20) as opened:
        yield opened


@pytest.fixture
def table(store):
    return open_table(store, "t", timedelta(days=36_500))
