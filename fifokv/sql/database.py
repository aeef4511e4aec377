"""An SQLite database in memory that holds nothing but virtual tables, and runs only what reads."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import apsw
from apsw.ext import QueryDetails, query_info

from fifokv.errors import Error
from fifokv.sql.errors import QueryError
from fifokv.sql.source import Source, Value, free_name
from fifokv.sql.virtual import VirtualTable, quoted

_logger = logging.getLogger("fifokv")

_READ_ONLY = "The store is read-only to SQL. Write a SELECT."
_ONLY_COMMENTS = re.compile(r"(?:[\s;]|--[^\n]*|/\*.*?(?:\*/|\Z))*+", re.DOTALL)
_MOST_NAMES_SHOWN = 50
_MOST_STATEMENTS = 100
_STEPS_BETWEEN_SIGNALS = 100_000

Parameters = Sequence[Value] | Mapping[str, Value]
Row = tuple[Any, ...]


class Result:
    """A query's rows, which are found as they are asked for."""

    def __init__(self, columns: list[str], rows: Iterator[Row]) -> None:
        self.columns = columns
        self._rows = rows

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def fetchone(self) -> Row | None:
        return next(self._rows, None)

    def fetchall(self) -> list[Row]:
        return list(self._rows)


class Database:
    def __init__(self, sources: Mapping[str, Callable[[], Source]], cleanup: ExitStack) -> None:
        self.connection = connection = apsw.Connection(":memory:")
        cleanup.callback(connection.close, True)
        connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
        # Or else a mistyped "name" would be taken for a string.
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)
        # Python heeds Ctrl-C only while it runs.
        connection.set_progress_handler(lambda: False, _STEPS_BETWEEN_SIGNALS)
        self._statements: dict[str, QueryDetails] = {}
        self.tables: dict[str, list[str]] = {}
        """The names of each table's columns."""
        for number, (name, source) in enumerate(sources.items()):
            try:
                self._add(f"fifokv_{number}", name, source())
            except (Error, apsw.Error, ValueError) as error:
                _logger.warning("SQL leaves out the table %r: %s", name, error)
        self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def execute(self, query: str, parameters: Parameters = ()) -> Result:
        """Runs one statement. `parameters` fill in its ? or :name."""
        with self._explained():
            statement = self._statements.get(query) or self._checked(query, parameters)
            if statement.is_explain:
                steps = self.connection.execute(statement.first_query, parameters, explain=2)
                return Result(["plan"], iter(_plan_lines(steps)))
            cursor = self.connection.execute(statement.first_query, parameters)
        return Result([name for name, _ in statement.description], self._rows(cursor))

    def close(self) -> None:
        self._cleanup.close()

    def _checked(self, query: str, parameters: Parameters) -> QueryDetails:
        if _ONLY_COMMENTS.fullmatch(query):
            raise QueryError("The query is empty. Write a SELECT.")
        statement = query_info(self.connection, query, parameters)
        if not _ONLY_COMMENTS.fullmatch(statement.query_remaining or ""):
            raise QueryError("The query has several statements. Run one at a time.")
        if not (statement.is_readonly and statement.description):
            raise QueryError(_READ_ONLY)
        if len(self._statements) >= _MOST_STATEMENTS:
            self._statements.clear()
        self._statements[query] = statement
        return statement

    def _add(self, module: str, name: str, source: Source) -> None:
        if (free := free_name(name, self.tables)) != name:
            _logger.warning("SQL's names ignore case, so it calls the table %r %s.", name, quoted(free))
            name = free
        table = VirtualTable(source, self._as_number)
        self.connection.create_module(module, table, use_bestindex_object=True, read_only=True)  # type: ignore[arg-type]
        self.connection.execute(f"CREATE VIRTUAL TABLE {quoted(name)} USING {module}")
        self.tables[name] = [column.name for column in table.columns]

    def _as_number(self, text: str) -> Value:
        query = "SELECT iif(CAST(?1 AS NUMERIC) = ?1, CAST(?1 AS NUMERIC), ?1)"
        value: Value = self.connection.execute(query, (text,)).get
        return value

    def _rows(self, cursor: apsw.Cursor) -> Iterator[Row]:
        with self._explained():
            for row in cursor:  # noqa: UP028 - `yield from` would close a cursor whose connection has gone.
                yield row

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except apsw.ConnectionClosedError, apsw.CursorClosedError:
            raise Error("The database is closed.") from None
        except KeyError as error:
            raise QueryError(f"The query has a parameter {error}. Give its value.") from error
        except UnicodeError:
            raise QueryError("Text in the query or its result is not UTF-8. Use hex() for bytes.") from None
        except (apsw.Error, ValueError, OverflowError) as error:
            raise QueryError(self._advice(str(error).rstrip("."))) from error

    def _advice(self, problem: str) -> str:
        if "may not be modified" in problem or "attached databases" in problem:
            return _READ_ONLY
        if problem.startswith("no such table"):
            return f"{problem}. The tables are: {_listed(self.tables)}."
        if problem.startswith("no such column"):
            tables = (f"{quoted(name)} has {_listed(columns)}." for name, columns in self.tables.items())
            return "\n".join([f"{problem}.", *tables][:_MOST_NAMES_SHOWN])
        return f"{problem}."


def _listed(names: Iterable[str]) -> str:
    shown = [name if name.isidentifier() else quoted(name) for name in names]
    more = ", ..." if len(shown) > _MOST_NAMES_SHOWN else ""
    return ", ".join(shown[:_MOST_NAMES_SHOWN]) + more or "none"


def _plan_lines(steps: Iterable[Row]) -> list[Row]:
    depths, lines = {0: 0}, []
    for step, parent, _, detail in steps:
        depths[step] = depths[parent] + 1
        line = re.sub(r"^(?:SCAN|SEARCH) (.*?) VIRTUAL TABLE INDEX \d+:", r"\1: ", detail)
        lines.append(("  " * depths[parent] + line,))
    return lines
