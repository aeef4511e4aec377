from datetime import timedelta

import pytest

import fifokv
from fifokv import sst

OPTIONS = {"buffer_bytes": 2**20, "file_bytes": 4096}


@pytest.fixture
def path(memory_path):
    """Ten files, each with ten keys and ten milliseconds."""
    with fifokv.open(memory_path, **OPTIONS) as store:
        table = store.table("t", timedelta(seconds=1), own_clock=True)
        for first in range(0, 100, 10):
            times_ms = range(first, first + 10)
            table.put_many([(b"%d" % ms, b"v") for ms in times_ms], times_ms=times_ms)
    return memory_path


def times(pairs):
    return sorted((int(key), time_ms) for key, (time_ms, _) in pairs)


def test_older_files_are_not_read(path, monkeypatch):
    read, read_footer = [], sst.read_footer
    with fifokv.open(path, read_only=True) as store:
        monkeypatch.setattr(sst, "read_footer", lambda *given: read.append(given) or read_footer(*given))
        assert times(store.table("t").stamps_between(85, 92)) == [(ms, ms) for ms in range(85, 92)]
    assert len(read) == 2


@pytest.mark.parametrize("stop_ms", [5, 59])
def test_only_the_last_write_of_a_key_counts(path, stop_ms):
    with fifokv.open(path, **OPTIONS) as store:
        table = store.table("t")
        table.put_many([(b"1", b"v"), (b"2", b"v"), (b"50", b"v")], times_ms=[60, 4, 3])
        table.delete(b"3")
        table.set_clock(1001)
        others = [(ms, ms) for ms in range(4, stop_ms) if ms != 50]
        assert times(table.stamps_between(None, stop_ms)) == sorted([(2, 4), (50, 3), *others])


def test_key_that_is_overwritten_during_the_scan_comes_once(path):
    with fifokv.open(path, buffer_bytes=2**20) as store:
        table = store.table("t")
        table.put(b"20", b"v", time_ms=21)
        scan = table.stamps_between(0, 25)
        first = next(scan)
        table.put_many([(b"%d" % n, b"v") for n in range(25)], times_ms=[5] * 25)
        assert [key for key, _ in times([first, *scan])] == list(range(25))


def test_damaged_footer_is_reported_and_not_taken_for_an_empty_one(path):
    damaged = sorted(path.rglob("*.sst"))[5]
    damaged.write_bytes(damaged.read_bytes()[:-4096] + bytes(4096))
    with fifokv.open(path, read_only=True) as store, pytest.raises(fifokv.Damaged, match=damaged.name):
        list(store.table("t").stamps_between(50, 60))
