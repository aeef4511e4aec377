from contextlib import closing

import pytest

from tests.jobs.serve.nodes import Nodes


@pytest.fixture
def nodes(tmp_path):
    with closing(Nodes(tmp_path)) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """One for a whole module, so each test needs keys of its own."""
    with closing(Nodes(tmp_path_factory.mktemp("node"))) as nodes:
        tables = ["--table", "main", "--ttl", "1h", "--table", "brief", "--ttl", "300ms"]
        yield nodes.start(*tables, "--max-request", "8MiB", "--max-buffer", "32MiB").ready()
