"""Traffic in each record format and each type of file."""

import csv
import io
import json
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from isal import igzip

from benchmarks.features.traffic import FIELDS, ITEM_FIELDS, WINDOW_MS, Fields, Traffic
from benchmarks.join import tf_example
from pipeline.records import tfrecord

_ALL = {"request_id": "string", "ts": "int", **FIELDS}
_LISTS = ("history", "embedding")
_Field = descriptor_pb2.FieldDescriptorProto
_PROTO_TYPES = {"string": _Field.TYPE_STRING, "int": _Field.TYPE_INT64, "float": _Field.TYPE_FLOAT}
_AVRO_TYPES = {"string": "string", "int": "long", "float": "float"}
# The feature list "seen", with the steps [1], [2] and [3].
_FEATURE_LISTS = bytes.fromhex("121f0a1d0a047365656e12150a051a030a01010a051a030a01020a051a030a0103")

Tables = Mapping[str, Mapping[str, Any]]


def example_of(request: Fields) -> bytes:
    types = _ALL | ({"blob": "string"} if "blob" in request else {})
    return bytes(tf_example.build(request, types).SerializeToString())


def encoder(record_format: str, folder: Path) -> tuple[Callable[[Fields], bytes], dict[str, str]]:
    """A format's encoder, and what a job needs under [features] to read it. Schemas go into `folder`."""
    settings = {"format": record_format}
    match record_format:
        case "example":
            return example_of, settings
        case "sequence_example":
            return lambda request: example_of(request) + _FEATURE_LISTS, settings
        case "avro":
            return _avro(folder / "request.avsc"), settings | {"schema": str(folder / "request.avsc")}
        case "protobuf":
            return _protobuf(folder / "request.desc"), settings | {"schema": str(folder / "request.desc")}
    return msgspec.json.encode, settings


def _avro(path: Path) -> Callable[[Fields], bytes]:
    import fastavro

    fields = [
        {
            "name": name,
            "type": {"type": "array", "items": _AVRO_TYPES[t]} if name in _LISTS else _AVRO_TYPES[t],
        }
        for name, t in _ALL.items()
    ]
    path.write_text(json.dumps({"type": "record", "name": "Request", "fields": fields}))
    schema = fastavro.parse_schema(json.loads(path.read_text()))

    def encode(request: Fields) -> bytes:
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, request)
        return buffer.getvalue()

    return encode


def _protobuf(path: Path) -> Callable[[Fields], bytes]:
    file = descriptor_pb2.FileDescriptorProto(name="request.proto", syntax="proto3")
    message = file.message_type.add(name="Request")
    for number, (name, kind) in enumerate(_ALL.items(), 1):
        label = _Field.LABEL_REPEATED if name in _LISTS else _Field.LABEL_OPTIONAL
        message.field.add(name=name, number=number, type=_PROTO_TYPES[kind], label=label)
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString())
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    request_type = message_factory.GetMessageClass(pool.FindMessageTypeByName("Request"))
    return lambda request: request_type(**request).SerializeToString()


def write_file(path: Path, rows: Sequence[Fields]) -> Path:
    """In the format of its extension, and in no order."""
    rows = random.Random(0).sample(rows, len(rows))
    kind = path.name.removesuffix(".gz").rpartition(".")[2]
    if kind == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        return path
    if kind == "jsonl":
        data = msgspec.json.Encoder().encode_lines(rows)
    elif kind == "json":
        data = msgspec.json.encode(rows)
    elif kind == "tfrecord":
        data = b"".join(piece for row in rows for piece in tfrecord.frame([example_of(row)]))
    else:
        writer = csv.writer(text := io.StringIO(), delimiter="," if kind == "csv" else "\t")
        writer.writerows([rows[0], *(row.values() for row in rows)])  # A list prints as a JSON array.
        data = text.getvalue().encode()
    path.write_bytes(igzip.compress(data) if path.suffix == ".gz" else data)
    return path


def read_tfrecords(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        with igzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield from tfrecord.read_records(file)


def published(folder: Path) -> list[Path]:
    return sorted((folder / "out/examples").rglob("*.tfrecord*"))


def write_job(folder: Path, name: str, traffic: Traffic, changes: Tables) -> None:
    """job.toml. It sets nothing that bears on speed. A change to None leaves a setting out."""
    by_fields = {"key": "request_id", "time": "ts"}
    tables: dict[str, Mapping[str, Any]] = {
        "features": by_fields | ({"items": "items", "item_key": "id"} if traffic.items else {}),
        "actions": by_fields | {"type": "event"} | ({"item": "item"} if traffic.items else {}),
        "join": {"window": f"{WINDOW_MS}ms"},
        "labels.click": {"on": "click"},
        "metrics": {"listen": "127.0.0.1:0"},
    }
    if changes.get("features", {}).get("format") not in ("example", "sequence_example", "raw"):
        tables["features.fields"] = traffic.types
    if traffic.items:
        tables["features.item_fields"] = ITEM_FIELDS
    lines = [f'name = "{name}"']
    for table in {**tables, **changes}:
        entries = {**tables.get(table, {}), **changes.get(table, {})}
        lines += [f"[{table}]", *(f'"{k}" = {json.dumps(v)}' for k, v in entries.items() if v is not None)]
    (folder / "job.toml").write_text("\n".join(lines) + "\n")
