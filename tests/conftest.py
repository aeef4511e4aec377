"""Real servers that the whole test session shares. Give topics and buckets names of their own."""

import os

import pytest

from devtools import maven
from devtools import s3 as s3_server
from devtools.kafka import Broker


def require(missing):
    """Skips for want of a tool, except in CI, where a skip would hide that nothing was tested."""
    if missing and os.environ.get("CI", "").lower() == "true":
        pytest.fail(missing, pytrace=False)
    if missing:
        pytest.skip(missing)


@pytest.fixture(scope="session")
def java():
    """For tests that start a `Broker` of their own, in order to restart it."""
    require(maven.missing_tools())


@pytest.fixture(scope="session")
def broker(java):
    with Broker(secure=True) as running:
        yield running


@pytest.fixture(scope="session")
def s3():
    require(s3_server.missing_tools())
    with s3_server.S3Server() as running:
        yield running
