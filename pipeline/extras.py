"""Turns the failed import of an extra into a failure that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fifokv.extras import missing_extra
from pipeline.errors import Failure


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Failure(f"{error}. {missing_extra(extra, purpose)}") from None
