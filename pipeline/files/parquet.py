"""Parquet files. Each row becomes a JSON object of the columns that the job reads."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec

from fifokv.extras import missing_extra
from pipeline.errors import Failure, UsageError
from pipeline.files.columns import Column, Selection, Wanted, select
from pipeline.files.rows import Rows

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
except ImportError as error:
    raise UsageError(missing_extra("parquet", "Parquet")) from error

_BATCH_BYTES = 2 * 2**20
_BATCH_ROWS = 4096
_EXACT_FLOATS = 2**53

_encode = msgspec.json.Encoder(decimal_format="number").encode


def read_parquet(path: Path, file: IO[bytes], wanted: Wanted | None) -> Rows:
    try:
        # Unbuffered, a whole row group would be read at once.
        table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except pa.ArrowException as error:
        raise _damaged(path, error) from None
    selection = select(path, table.schema_arrow.names, wanted)
    return Rows(enumerate(_objects(path, table, selection), 1), "row", selection.absent)


def _damaged(path: Path, error: Exception) -> Failure:
    return Failure(f"{path} cannot be read as Parquet: {error}\nCopy or export it again.")


def _objects(path: Path, table: Any, selection: Selection) -> Iterator[bytes]:
    titles = [table.schema_arrow.names[column.index] for column in selection.columns]
    names = [*(column.name for column in selection.columns), *selection.constants]
    try:
        for batch in table.iter_batches(_batch_rows(table), columns=titles, use_threads=False):
            arrays = [
                _plain(path, c, batch.column(t)) for c, t in zip(selection.columns, titles, strict=True)
            ]
            values = [_values(column, array) for column, array in zip(selection.columns, arrays, strict=True)]
            values += ([constant] * len(batch) for constant in selection.constants.values())
            encode = _encode_with_nan if any(map(_lists_nan, arrays)) else _encode
            for row in zip(*values, strict=True):
                yield encode(dict(zip(names, row, strict=False)))
    except pa.ArrowException as error:
        raise _damaged(path, error) from None


def _batch_rows(table: Any) -> int:
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    row_bytes = max(
        (group.total_byte_size // group.num_rows for group in groups if group.num_rows), default=0
    )
    return int(max(1, min(_BATCH_ROWS, _BATCH_BYTES // (row_bytes + 1))))


def _plain(path: Path, column: Column, array: Any) -> Any:
    """The array with its times and bytes as text, which is all that JSON has for them."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    try:
        return array if (plain := _plain_type(array.type)) == array.type else array.cast(plain)
    except pa.ArrowInvalid:
        if column.use is None:
            return pa.nulls(len(array))
        raise Failure(
            f'{path}: column "{column.name}" holds bytes that are not UTF-8 text.\n'
            "Export it as hex or base64, or leave it out of the job."
        ) from None


def _plain_type(kind: Any) -> Any:
    is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
    if is_bytes or pa.types.is_fixed_size_binary(kind) or pa.types.is_timestamp(kind):
        return pa.large_string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if hasattr(kind, "value_type") and (element := _plain_type(kind.value_type)) != kind.value_type:
        return pa.large_list(element)
    return kind


def _values(column: Column, array: Any) -> list[Any]:
    values: list[Any] = array.to_pylist(maps_as_pydicts="lossy" if "map<" in str(array.type) else None)
    if column.use == "id" and pa.types.is_float64(array.type):
        # One missing id makes a data frame store the rest of its column as floats.
        return [int(v) if v is not None and v.is_integer() and abs(v) < _EXACT_FLOATS else v for v in values]
    return values


def _lists_nan(array: Any, in_list: bool = False) -> bool:
    """msgspec writes a NaN or an infinity as null. That is right for a field, but spoils a list."""
    if pa.types.is_floating(array.type):
        return in_list and pc.all(pc.is_finite(array.cast(pa.float64()))).as_py() is False
    if pa.types.is_struct(array.type):
        return any(map(_lists_nan, array.flatten()))
    return hasattr(array.type, "value_type") and _lists_nan(array.values, True)


def _encode_with_nan(record: dict[str, Any]) -> bytes:
    return json.dumps(msgspec.to_builtins(record)).encode()
