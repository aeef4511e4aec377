import gzip
import json
import math
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.errors import Failure
from pipeline.files import open_rows, read_rows
from pipeline.files.columns import Wanted
from pipeline.records.times import TimeReader

T = 1_767_225_600_123


@pytest.fixture
def read(tmp_path):
    def read(columns, uses=None):
        pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
        with open_rows(tmp_path / "a.parquet", uses and Wanted(uses, {})) as (rows, _):
            return [json.loads(row) for _, row in rows.records]

    return read


@pytest.mark.parametrize(
    ("array", "value"),
    [
        (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        (pa.array([b"bytes"]), "bytes"),
        (pa.array([b"zo\xc3\xab"]).dictionary_encode(), "zoë"),
        (pa.array([Decimal("1.50")]), 1.5),
        (pa.array([[1.5, 2.5]], pa.list_(pa.float32(), 2)), [1.5, 2.5]),
        (pa.array([[{"id": b"a", "tags": []}]]), [{"id": "a", "tags": []}]),
        (pa.array([[("os", b"ios")]], pa.map_(pa.string(), pa.binary())), {"os": "ios"}),
        (pa.array([math.nan]), None),
        (pa.array([[{"v": [1.0, math.inf]}]]), [{"v": [1.0, math.inf]}]),
    ],
    ids=lambda case: str(getattr(case, "type", "")),
)
def test_each_type_becomes_what_json_would_have(read, array, value):
    assert read({"x": array}) == [{"x": value}]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/New_York"])
def test_a_timestamp_with_a_zone_is_that_instant_whatever_the_job_says(read, zone):
    (row,) = read({"ts": pa.array([T * 10**6 + 999], pa.timestamp("ns", zone))})
    assert TimeReader(zone="Asia/Tokyo").read(row["ts"]) == T


def test_a_timestamp_with_no_zone_is_in_the_jobs(read):
    (row,) = read({"ts": [datetime(2026, 1, 1, 9, 0, 0, 123_000)]})
    assert TimeReader(zone="Asia/Tokyo").read(row["ts"]) == T


def test_only_the_jobs_columns_are_read_and_float_ids_are_whole_again(read):
    columns = {"Item ID": [42.0, None, 1.5], "image": [b"\xff"] * 3}
    assert read(columns, {"item_id": "id"}) == [{"item_id": 42}, {"item_id": None}, {"item_id": 1.5}]


def test_bytes_that_are_not_text_stop_with_their_column(read):
    with pytest.raises(Failure, match='column "image" holds bytes'):
        read({"image": [b"\xff"]}, {"image": "text"})


def test_gzip_may_be_around_the_file_or_inside_it(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "in.parquet.gz", compression="gzip")
    (tmp_path / "out.parquet.gz").write_bytes(gzip.compress((tmp_path / "in.parquet.gz").read_bytes()))
    for name in ("in.parquet.gz", "out.parquet.gz"):
        assert list(read_rows(tmp_path / name)) == [(1, b'{"x":1}'), (2, b'{"x":2}')]


@pytest.mark.parametrize("kept", [0, 100])
def test_a_file_that_is_cut_short_stops(tmp_path, kept):
    pq.write_table(pa.table({"x": range(100)}), path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(Failure, match=r"a\.parquet cannot be read as Parquet"):
        list(read_rows(path))
