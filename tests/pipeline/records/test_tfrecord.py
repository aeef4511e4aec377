import gzip
from io import BytesIO

import pytest

from pipeline.records.tfrecord import DamagedFile, frame, read_records

FIRST = b"".join(frame([b"one"]))
FILE = FIRST + b"".join(frame([b"t", b"", b"wo"]))


def read(data):
    return list(read_records(BytesIO(data)))


def test_records_are_read_back_however_they_were_split():
    assert read(FILE + b"".join(frame([]))) == [b"one", b"two", b""]
    assert read(b"") == []


def test_framing_copies_no_piece():
    piece = bytes(1000)
    assert frame([piece, b"tail"])[1] is piece


def test_a_file_cut_inside_a_record_is_refused():
    for size in range(len(FIRST) + 1, len(FILE)):
        with pytest.raises(DamagedFile, match="record 2, at byte 19, is cut short"):
            read(FILE[:size])


def test_any_flipped_bit_is_noticed():
    for bit in range(8 * len(FILE)):
        with pytest.raises(DamagedFile, match=r"checksum|header"):
            read((int.from_bytes(FILE) ^ 1 << bit).to_bytes(len(FILE)))


def test_gzip_that_is_cut_short_or_not_unpacked_is_named(tmp_path):
    with pytest.raises(DamagedFile, match="compressed with gzip"):
        read(gzip.compress(FILE))
    (tmp_path / "cut.gz").write_bytes(gzip.compress(FILE)[:-12])
    with gzip.open(tmp_path / "cut.gz") as file, pytest.raises(DamagedFile, match=r"cut\.gz: .* cut short"):
        list(read_records(file))
