"""The tables [store] and [output]."""

import re
from typing import get_args

from pipeline.job.inputs import field_name
from pipeline.job.settings import Compression, Features, Join, Output, PartitionBy, Store
from pipeline.job.table import Table
from pipeline.job.units import duration_ms, kafka_name, size_bytes

MAX_INDEXED_FIELDS = 16


def read_store(table: Table, features: Features, join: Join) -> Store:
    needed_ms = join.correct_until_ms or join.window_ms
    ttl_ms = table.duration_ms("ttl", needed_ms)
    if ttl_ms < needed_ms:
        needed_by = "correct_until" if join.correct_until_ms else "window"
        table.refuse(
            "ttl", f"Features would expire while still needed. Make it as long as {needed_by}, or more."
        )
    path = table.text("path") or "state"
    if "://" in path:
        table.fail("path", "is a URL, but the store needs a local disk. Name a folder.")
    return Store(
        path=table.path(path),
        ttl_ms=ttl_ms,
        standbys=table.parsed("standbys", _count) or 0,
        max_bytes=table.positive("max_size", size_bytes),
        index=_read_index(table, features),
    )


def _read_index(table: Table, features: Features) -> tuple[str, ...]:
    given = table.values.get("index", [])
    names = []
    for value in given if isinstance(given, list) else [given]:
        name = field_name(Table(table.file, table.name, {"index": value}), "index")
        if name in features.item_fields:
            table.fail("index", f'names "{name}", a field of each item. Index a field of the request.')
        names.append(name or "")
    if names and features.format == "raw":
        table.fail("index", 'names fields, but format = "raw" has none. Remove it, or change the format.')
    if len(names) > MAX_INDEXED_FIELDS:
        table.fail("index", f"names {len(names)} fields. Keep at most {MAX_INDEXED_FIELDS}.")
    return tuple(dict.fromkeys(names))


def read_output(table: Table, features: Features, join: Join) -> Output:
    topic = table.parsed("topic", kafka_name)
    partition_by: PartitionBy = table.choice("partition_by", get_args(PartitionBy))
    if topic:
        table.forbid(["path"], "and topic are both set, but a job has one output. Keep one.")
        table.forbid(["retention"], "applies to folders. Set retention.ms on the topic instead.")
    if partition_by == "none":
        table.forbid(["retention"], 'deletes whole hours or days. Set partition_by = "hour" or "day".')
    return Output(
        path=None if topic else _read_path(table),
        topic=topic,
        compression=table.choice("compression", get_args(Compression)),
        roll_ms=table.positive("roll", duration_ms) or (100 if topic else 60_000),
        partition_by=partition_by,
        retention_ms=table.positive("retention", duration_ms),
        s3=table.table("s3").secrets(),
        listwise=_read_listwise(table, features, join),
        transform=table.parsed("transform", _function_name),
    )


def _read_path(table: Table) -> str:
    path = table.text("path") or "out"
    if "://" not in path:
        return str(table.path(path))
    # A URL may hold a password, so it is not quoted back.
    if not re.fullmatch(r"s3://[A-Za-z0-9._-]+(/.*)?", path):
        table.fail("path", "must be a folder or s3://BUCKET/PREFIX. Endpoint and keys go under [output.s3].")
    return path.rstrip("/")


def _read_listwise(table: Table, features: Features, join: Join) -> bool:
    if not table.flag("listwise"):
        return False
    if not features.items:
        table.fail("listwise", "needs items under [features]. Name the list of items there.")
    if join.emit != "on_close":
        table.fail("listwise", 'needs whole requests. Set emit = "on_close" under [join].')
    if join.correct_until_ms is not None:
        table.fail("listwise", "cannot be used with correct_until. Remove one of the two.")
    return True


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,4}", text):
        raise ValueError("Write a whole number, such as 1.")
    return int(text)


def _function_name(text: str) -> str:
    module, _, function = text.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in [*module.split("."), function]):
        raise ValueError('Write "module:function", such as "hooks:scrub" for scrub() in hooks.py.')
    return text
