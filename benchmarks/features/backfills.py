"""`fifojoin backfill` from each type of file, and with many items a request."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.features.contest import Contest, Contestant, expect, run_peer, run_program
from benchmarks.features.spellings import Tables, published, read_tfrecords, write_file, write_job
from benchmarks.features.traffic import WINDOW_MS, Traffic
from pipeline.records.messages import SequenceExample

REQUESTS = 3_000
_FILE_TYPES = ("jsonl", "jsonl.gz", "json", "csv", "tsv", "parquet", "tfrecord")
_ITEMS = 200


def write_inputs(folder: Path, traffic: Traffic, extension: str) -> tuple[Path, Path]:
    features = write_file(folder / f"features.{extension}", traffic.requests)
    return features, write_file(folder / f"actions.{extension.replace('tfrecord', 'jsonl')}", traffic.actions)


def backfill(
    traffic: Traffic, files: tuple[Path, Path], changes: Tables | None = None, workers: int = 1
) -> Contestant:
    flags = ("--features", files[0], "--actions", files[1], "--workers", workers)
    return Contestant(
        lambda at: run_program(at, "fifojoin", "backfill", "job.toml", *flags),
        lambda at, _: traffic.check(read_tfrecords(published(at))),
        lambda at: write_job(at, "bench", traffic, changes or {}),
    )


def file_type(extension: str, scale: int, folder: Path, blob_bytes: int = 0) -> Iterator[Contest]:
    traffic = Traffic((100 if blob_bytes else REQUESTS) * scale, blob_bytes=blob_bytes)
    files = write_inputs(folder, traffic, extension)
    # DuckDB reads no TFRecords.
    peers = write_inputs(folder, traffic, "parquet") if extension == "tfrecord" else files
    name = f"backfill {extension}" + (f", {blob_bytes // 1024} KiB" if blob_bytes else "")
    baseline = Contestant(
        lambda at: run_peer(at, "duckdb_join", *peers, WINDOW_MS, "out.parquet"),
        partial(_check_parquet, traffic),
    )
    source = "Parquet" if extension == "tfrecord" else "the same files"
    yield Contest(traffic.count, f"DuckDB, {source} to Parquet", baseline, {name: backfill(traffic, files)})


def same_output(scale: int, folder: Path) -> Iterator[Contest]:
    traffic = Traffic(REQUESTS * scale)
    files = write_inputs(folder, traffic, "jsonl")
    baseline = Contestant(
        lambda at: run_peer(at, "duckdb_join", *files, WINDOW_MS, "out.tfrecord"),
        lambda at, _: traffic.check(read_tfrecords([at / "out.tfrecord"])),
    )
    features = {"backfill jsonl, same output": backfill(traffic, files)}
    yield Contest(traffic.count, "DuckDB, then protobuf to TFRecords", baseline, features)


def two_workers(scale: int, folder: Path) -> Iterator[Contest]:
    traffic = Traffic(2 * REQUESTS * scale)
    files = write_inputs(folder, traffic, "jsonl")
    features = {"backfill --workers 2": backfill(traffic, files, workers=2)}
    yield Contest(traffic.count, "backfill, one worker", backfill(traffic, files), features)


def many_items(scale: int, folder: Path) -> Iterator[Contest]:
    traffic = Traffic(REQUESTS * scale // _ITEMS, items=_ITEMS)
    files = write_inputs(folder, traffic, "jsonl")
    (folder / "flat").mkdir()
    flat = Traffic(REQUESTS * scale)
    listwise = backfill(traffic, files, {"output": {"listwise": True}})
    features = {
        "200 items a request": backfill(traffic, files),
        "listwise": Contestant(listwise.run, partial(_check_lists, traffic), listwise.prepare),
    }
    baseline = backfill(flat, write_inputs(folder / "flat", flat, "jsonl"))
    yield Contest(flat.count, "backfill, a request for each item", baseline, features)


def _check_parquet(traffic: Traffic, folder: Path, _: object) -> None:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(folder / "out.parquet")
    expect("the columns", set(table.column_names), {*traffic.requests[0], "click"})
    pairs = zip(table["request_id"].to_pylist(), table["click"].to_pylist(), strict=True)
    traffic.check_outcomes(Counter((key, "", click) for key, click in pairs))


def _check_lists(traffic: Traffic, folder: Path, _: object) -> None:
    found: Counter[tuple[str, str, int]] = Counter()
    for example in map(SequenceExample.FromString, read_tfrecords(published(folder))):
        key, lists = (
            example.context.feature["join_key"].bytes_list.value[0],
            example.feature_lists.feature_list,
        )
        for item, click in zip(lists["join_item"].feature, lists["click"].feature, strict=True):
            found[key.decode(), item.bytes_list.value[0].decode(), click.int64_list.value[0]] += 1
    traffic.check_outcomes(found)


SUITES = {
    **{f"backfill-{extension}": partial(file_type, extension) for extension in _FILE_TYPES},
    "backfill-large": partial(file_type, "jsonl", blob_bytes=64 * 1024),
    "backfill-same-output": same_output,
    "backfill-workers": two_workers,
    "items": many_items,
}
