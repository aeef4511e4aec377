"""Small stores, in which a few kilobytes already span several buffers and files."""

import time
from datetime import timedelta

import fifokv

HOUR = timedelta(hours=1)
SECOND = timedelta(seconds=1)


def open_small(path, **options):
    return fifokv.open(path, **{"buffer_bytes": 64 * 1024, "file_bytes": 32 * 1024, **options})


def sst_files(path):
    return sorted((path / "data").glob("*.sst"))


def numbered(count, size=1000):
    return {b"key-%05d" % number: (b"<%05d>" % number).ljust(size, b".") for number in range(count)}


def put_each(table, records):
    for key, value in records.items():
        table.put(key, value)


def filled(path, records):
    """Make a closed store whose table "t" holds these records."""
    with open_small(path) as store:
        put_each(store.table("t", HOUR), records)


def flip_bit(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


def damage(path, marker, shift=0):
    """Flip a bit near the first place where these bytes are stored. Returns the file."""
    file = next(file for file in sst_files(path) if marker in file.read_bytes())
    flip_bit(file, file.read_bytes().index(marker) + shift)
    return file


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
