"""The fifokv command. All but `repair` work on a store that is in use."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

import fifokv
from fifokv.recovery import Progress

app = typer.Typer(
    help="Look into a fifokv store, check it and repair it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StorePath = Annotated[Path, typer.Argument(metavar="PATH", help="The store's folder.")]
TableName = Annotated[str | None, typer.Option("--table", help="Needed if the store has several tables.")]
Hex = Annotated[bool, typer.Option("--hex", help="Keys and printed values are in hexadecimal.")]


@app.command()
def stats(
    path: StorePath, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """List the tables, with their settings and sizes."""
    with fifokv.open(path, read_only=True) as store:
        tables = [store.table(name) for name in store.table_names()]
        if as_json:
            print(json.dumps({**store.stats()._asdict(), "tables": {t.name: _describe(t) for t in tables}}))
            return
        rows = [("table", "ttl", "clock", "compression", "files", "bytes")]
        for table in tables:
            name = table.name if table.name.isprintable() else repr(table.name)
            clock = "own" if table.own_clock else "wall"
            rows.append((name, str(table.ttl), clock, table.compression or "none", *_sizes(table.stats())))
        rows.append(("total", "", "", "", *_sizes(store.stats())))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(
                f"{text:{side}{width}}" for text, side, width in zip(row, "<<<<>>", widths, strict=True)
            )
        )


@app.command()
def get(path: StorePath, key: str, table: TableName = None, in_hex: Hex = False) -> None:
    """Write a key's value to standard output. Exits with 1 if it is absent or has expired."""
    with fifokv.open(path, read_only=True) as store:
        value = _choose(store, table).get(_parse(key, in_hex))
    if value is None:
        raise fifokv.Error(f"The key {key!r} is absent or has expired.")
    sys.stdout.buffer.write(f"{value.hex()}\n".encode() if in_hex else value)


@app.command()
def scan(
    path: StorePath,
    table: TableName = None,
    prefix: Annotated[str, typer.Option(help="Only keys that start with this.")] = "",
    start: Annotated[str, typer.Option(help="Only keys from this one on.")] = "",
    stop: Annotated[str | None, typer.Option(help="Only keys before this one.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="At most this many keys.")] = None,
    values: Annotated[bool, typer.Option("--values", help="Print values instead of times and tags.")] = False,
    in_hex: Hex = False,
) -> None:
    """Print keys in order, one JSON object a line."""
    head, first = _parse(prefix, in_hex), _parse(start, in_hex)
    last = None if stop is None else _parse(stop, in_hex)
    with fifokv.open(path, read_only=True) as store:
        chosen = _choose(store, table)
        if values:
            for key, value in islice(chosen.scan(head, start=first, stop=last), limit):
                print(json.dumps({"key": _show(key, in_hex), "value": _show(value, in_hex)}))
        else:
            for key, (time_ms, tag) in islice(chosen.scan_stamps(head, start=first, stop=last), limit):
                print(json.dumps({"key": _show(key, in_hex), "time_ms": time_ms, "tag": tag}))


@app.command()
def verify(path: StorePath) -> None:
    """Read everything and check its checksums. Exits with 1 if anything is damaged."""
    with _progress_bar("Checking files") as progress:
        problems = fifokv.verify(path, progress=progress)
    for problem in problems:
        print(f"{problem.path}: {problem.problem}")
    if problems:
        raise fifokv.Error("The store is damaged. Stop its writer, and run `fifokv repair` on it.")
    print("No damage found.")


@app.command()
def repair(path: StorePath) -> None:
    """Delete the keys whose values are damaged, keep all others, and rebuild the index."""
    with _progress_bar("Checking files") as progress:
        done = fifokv.repair(path, progress=progress)
    print("\n".join(done))


def main() -> None:
    try:
        app()
    except fifokv.Error as error:
        sys.exit(str(error))


def _describe(table: fifokv.Table) -> dict[str, object]:
    return {
        "ttl_s": table.ttl.total_seconds(),
        "own_clock": table.own_clock,
        "compression": table.compression,
        "metadata": table.metadata,
        **table.stats()._asdict(),
    }


def _sizes(stats: fifokv.Stats) -> tuple[str, str]:
    return f"{stats.files:,}", f"{stats.disk_bytes:,}"


def _choose(store: fifokv.Store, name: str | None) -> fifokv.Table:
    names = store.table_names()
    if name is None and len(names) != 1:
        known = ", ".join(map(repr, names)) or "no tables"
        raise typer.BadParameter(f"name a table. The store has {known}.", param_hint="--table")
    return store.table(names[0] if name is None else name)


def _parse(text: str, in_hex: bool) -> bytes:
    try:
        return bytes.fromhex(text) if in_hex else os.fsencode(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not hexadecimal. Leave out --hex for text.") from None


def _show(data: bytes, in_hex: bool) -> str:
    return data.hex() if in_hex else data.decode(errors="backslashreplace")


@contextmanager
def _progress_bar(title: str) -> Iterator[Progress]:
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(title)
        yield lambda done, total: bar.update(task, completed=done, total=total)
