"""Opens a file by its extension, and words what can go wrong with any of them."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from isal import igzip, isal_zlib

from pipeline.errors import Failure
from pipeline.files.columns import Wanted
from pipeline.files.delimited import read_delimited
from pipeline.files.json import read_json
from pipeline.files.paths import kind_of
from pipeline.files.rows import Row, Rows
from pipeline.records.tfrecord import read_records

_BUFFER_BYTES = 2**20
_GZIP_MAGIC = b"\x1f\x8b"


def read_rows(path: Path) -> Iterator[Row]:
    """Each record with its line or row number: a JSON object, or what a TFRecord holds. Raises Failure."""
    with open_rows(path) as (rows, _):
        yield from rows.records


@contextmanager
def open_rows(path: Path, wanted: Wanted | None = None) -> Iterator[tuple[Rows, Callable[[], int]]]:
    """The rows, and a function that tells how many of the file's bytes have been read.

    With `wanted`, a table's rows have only those fields, and spell their names as the job does.
    """
    with ExitStack() as cleanup:
        with _explained(path):
            raw = cleanup.enter_context(io.FileIO(path))
            rows = _open(path, raw, wanted, cleanup)
        yield replace(rows, records=_guarded(path, rows.records)), raw.tell


def _open(path: Path, raw: io.FileIO, wanted: Wanted | None, cleanup: ExitStack) -> Rows:
    kind = kind_of(path)
    file: io.BufferedReader = cleanup.enter_context(io.BufferedReader(raw, _BUFFER_BYTES))
    # Browsers unpack a download and keep its name, and data frames call gzip inside Parquet .parquet.gz.
    is_gzip = file.peek(2).startswith(_GZIP_MAGIC) and (kind != "tfrecord" or path.suffix.lower() == ".gz")
    if is_gzip:
        file = cleanup.enter_context(io.BufferedReader(igzip.open(file), _BUFFER_BYTES))
    match kind:
        case "jsonl" | "json":
            return read_json(path, file, one_a_line=kind == "jsonl")
        case "csv" | "tsv":
            return read_delimited(path, file, "," if kind == "csv" else "\t", wanted)
        case "tfrecord":
            return Rows(enumerate(read_records(file), 1), "row")
        case "parquet":
            from pipeline.files.parquet import read_parquet

            return read_parquet(path, _unpacked(file, cleanup) if is_gzip else raw, wanted)


def _unpacked(file: IO[bytes], cleanup: ExitStack) -> IO[bytes]:
    """Parquet is read from its end, which a gzip stream does not allow."""
    copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(file, copy)
    return copy


def _guarded(path: Path, records: Iterator[Row]) -> Iterator[Row]:
    with _explained(path):
        yield from records


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise Failure(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").') from None
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise Failure(f"{path} is cut short or damaged: {error}.\nCopy or export it again.") from None
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror or error}.") from None
