import gzip
import json
import random
import tracemalloc

import pytest

from pipeline.errors import Failure
from pipeline.files import json as json_files
from pipeline.files import read_rows

RECORDS = [{"id": 'a"}],{\\', "items": [{"id": 1}, {"id": "zoë"}]}, {"id": "b", "x": float("inf")}, {}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
LAYOUTS = {
    "lines": "\n".join(LINES) + "\n",
    "no final newline": "\n".join(LINES),
    "windows": "\ufeff" + "\r\n".join(LINES) + "\r\n\r\n",
    "old mac": "\r".join(LINES),
    "array": json.dumps(RECORDS),
    "indented array": "\ufeff" + json.dumps(RECORDS, indent=2) + "\n",
    "array with a trailing comma": "[\n" + ",\n".join(LINES) + ",\n]",
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "arrays end to end": json.dumps(RECORDS[:1]) + "\n[]\n" + json.dumps(RECORDS[1:]),
}


def read(tmp_path, name, data):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(read_rows(tmp_path / name))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.json.gz"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_records_under_either_extension(tmp_path, name, layout):
    data = LAYOUTS[layout].encode()
    rows = read(tmp_path, name, gzip.compress(data) if name.endswith(".gz") else data)
    assert [(number, json.loads(row)) for number, row in rows] == list(enumerate(RECORDS, 1))


@pytest.mark.parametrize("block_bytes", [1, 2, 7, 64])
def test_an_array_may_be_cut_into_blocks_anywhere(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(json_files, "_BLOCK_BYTES", block_bytes)
    values = random.Random(block_bytes).choices([*RECORDS, 12345, "text", [1, [2]], None], k=200)
    rows = read(tmp_path, "a.json", json.dumps([{}, *values], indent=block_bytes % 2 or None))
    assert [json.loads(row) for _, row in rows[1:]] == values


def test_blank_and_bad_lines_keep_their_numbers(tmp_path):
    rows = read(tmp_path, "a.jsonl", '{"a": 1\n\n  \n{"a": 2}\n')
    assert rows == [(1, b'{"a": 1'), (4, b'{"a": 2}')]


def test_a_large_array_takes_little_memory(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"text": "x" * 4000}] * 6000))
    tracemalloc.start()
    count = sum(1 for _ in read_rows(tmp_path / "a.json"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 6000
    assert peak < 8 * 2**20


def test_a_line_over_the_limit_is_cut_and_the_next_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "MAX_RECORD_BYTES", 100)
    first, second = read(tmp_path, "a.jsonl", json.dumps({"a": "x" * 1000}) + '\n{"a": 2}\n')
    assert 100 < len(first[1]) < 110
    assert second == (2, b'{"a": 2}')


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('[\n{"a": 1},\n{"a": ', r"a.json, line 3: '\{\"a\": ' does not start a whole JSON object"),
        ('[{"a": 1}', "line 1: the array is not closed"),
        ('// exported\n[{"a": 1}]', "line 1: '// exported"),
        ("[{}," + "[" * 100 + "]" * 100 + "]", "64 levels"),
        ('[{"a": 1}]'.encode("utf-16"), "not UTF-8"),
        (gzip.compress(b'{"a": 1}\n' * 100)[:-12], "cut short or damaged"),
        (gzip.compress(b'{"a": 1}\n' * 100)[:-8] + bytes(8), "cut short or damaged"),
    ],
)
def test_a_damaged_file_stops_with_its_name_and_the_cause(tmp_path, data, message):
    with pytest.raises(Failure, match=message):
        read(tmp_path, "a.json", data)


@pytest.mark.parametrize("data", ["", "\n", "[]", " [ ]\n"])
def test_an_empty_file_has_no_records(tmp_path, data):
    assert read(tmp_path, "a.json", data) == []


def test_a_download_that_was_unpacked_but_kept_its_name_is_read(tmp_path):
    assert read(tmp_path, "a.jsonl.gz", "{}\n") == [(1, b"{}")]
