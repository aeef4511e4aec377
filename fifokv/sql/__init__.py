"""Read-only SQL on a store's tables, through SQLite's virtual tables."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import fifokv
from fifokv.extras import missing_extra
from fifokv.sql.errors import QueryError
from fifokv.sql.plain import PlainSource
from fifokv.sql.source import KINDS, Source

if TYPE_CHECKING:
    from fifokv.sql.database import Database

__all__ = ["QueryError", "connect", "connect_sources"]


def connect(store: fifokv.Store | str | os.PathLike[str]) -> Database:
    """A store that is given by its path is opened read-only, and seen as it is at this moment."""
    with ExitStack() as cleanup:
        if not isinstance(store, fifokv.Store):
            store = cleanup.enter_context(fifokv.open(store, read_only=True))
        tables = [store.table(name) for name in store.table_names()]
        listed = [table for table in tables if "part_of" not in table.metadata]
        return connect_sources({table.name: partial(_source, store, table) for table in listed}, cleanup)


def connect_sources(sources: Mapping[str, Callable[[], Source]], cleanup: ExitStack) -> Database:
    """The database takes over what `cleanup` holds."""
    try:
        from fifokv.sql.database import Database
    except ImportError as error:
        raise fifokv.Error(f"{error}. {missing_extra('sql', 'SQL')}") from None
    return Database(sources, cleanup)


def _source(store: fifokv.Store, table: fifokv.Table) -> Source:
    kind = table.metadata.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        return PlainSource(table)
    source: Source = importlib.import_module(KINDS[kind]).source(store, table)
    return source
