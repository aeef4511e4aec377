"""The command `fifokv sql`. It is here because it knows a job's store too."""

import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pipeline.errors import Failure, UsageError

app = typer.Typer()

_COLUMNS = """
    SELECT t.name AS "table", c.name AS "column", c.type FROM sqlite_schema t, pragma_table_xinfo(t.name) c
    ORDER BY t.name, c.cid
"""


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@app.command()
def sql(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A store's folder, or a job file.")],
    query: Annotated[
        str | None,
        typer.Argument(metavar="[QUERY]", help="One SELECT, or - to read it. With none, lists the columns."),
    ] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="Default: a table on a terminal, and otherwise CSV.")
    ] = None,
) -> None:
    """Query a store, or the requests that a job holds, in SQLite's SQL. It only reads."""
    from fifokv.sql import QueryError, printing
    from pipeline.query import connect

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    form = form or (Format.TABLE if sys.stdout.isatty() else Format.CSV)
    show = {
        Format.TABLE: printing.print_table,
        Format.CSV: printing.print_csv,
        Format.JSON: printing.print_json,
    }
    with connect(path) as database:
        try:
            result = database.execute(_COLUMNS if query is None else query)
            show[form](result.columns, result)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # Typer ends quietly, as `head` expects.
        except OSError as error:
            with suppress(OSError):
                sys.stdout.close()  # Or Python would try again as it exits.
            raise Failure(f"Cannot write the result: {error.strerror}. Send it elsewhere.") from None
        except QueryError as error:
            raise UsageError(str(error)) from None
