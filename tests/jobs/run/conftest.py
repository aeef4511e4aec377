from contextlib import closing

import pytest

from tests.service import Service


@pytest.fixture
def service(broker, tmp_path):
    with closing(Service(broker, tmp_path)) as service:
        yield service
