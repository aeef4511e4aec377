"""Tables and JSON, as the on-call commands print them."""

from collections.abc import Container, Iterable, Sequence

import msgspec
from rich.table import Table
from rich.text import Text

from jobs.sampling.wording import plain


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], right: Container[str] = ()) -> Table:
    """Columns that are empty throughout are left out. A cell is only ever text."""
    rows = list(rows)
    kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    result = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for at in kept:
        justify = "right" if headers[at] in right else "left"
        result.add_column(Text(plain(headers[at])), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        result.add_row(*(Text(plain(row[at])) for at in kept))
    return result


def print_json(value: object, indent: int = 2) -> None:
    print(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode(), flush=True)
