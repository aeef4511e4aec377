import time
from datetime import timedelta
from random import Random

import pytest

import fifokv
from fifokv import aio
from tests.fifokv.stores import HOUR, SECOND, filled, numbered, open_small, put_each, sst_files, wait_until


@pytest.fixture
def store(path):
    with open_small(path) as store:
        yield store


@pytest.fixture
def table(store):
    return store.table("t", HOUR)


def test_last_write_of_a_key_wins(table):
    table.put(b"key", b"old")
    table.put_many([(b"a", b"1"), (b"key", b"newer"), (b"key", b"newest"), (b"", b"")])
    table.delete(b"a")
    assert table.get_many([b"key", b"a", b"absent", b"", b"key"]) == [b"newest", None, None, b"", b"newest"]


def test_value_may_be_any_bytes_like_object_and_is_copied(table):
    value = bytearray(b"abcd")
    table.put_many([(b"array", value), (b"view", memoryview(value).cast("I"))])
    value[0] = 0
    assert table.get_many([b"array", b"view"]) == [b"abcd", b"abcd"]


def test_longest_key_and_a_value_larger_than_all_buffers_survive_reopening(path):
    key, value = b"k" * fifokv.MAX_KEY_BYTES, Random(0).randbytes(2**20) * 64
    with fifokv.open(path, buffer_bytes=16 * 2**20) as store:
        store.table("t", HOUR).put(key, value)
        assert store.table("t").get(key) == value
    with fifokv.open(path) as store:
        assert store.table("t").get_many([key, key]) == [value, value]


@pytest.mark.parametrize(
    ("item", "columns", "error", "message"),
    [
        (("text", b"v"), {}, TypeError, "key must be bytes, not str"),
        ((b"k", "text"), {}, TypeError, "value must be bytes, not str"),
        ((b"k", 5), {}, TypeError, "value must be bytes, not int"),
        ((b"k",), {}, TypeError, r"\(key, value\) pair"),
        ((b"k" * (fifokv.MAX_KEY_BYTES + 1), b"v"), {}, ValueError, "key of 65,536 bytes"),
        ((b"k", b"v"), {"times_ms": [1]}, ValueError, "times_ms has 1 numbers for 2 items"),
        ((b"k", b"v"), {"times_ms": [1, 2.5]}, TypeError, "times_ms must be a sequence of integers"),
        ((b"k", b"v"), {"times_ms": [1, 2**63]}, ValueError, "times_ms must hold integers"),
        ((b"k", b"v"), {"tags": [0, -1]}, ValueError, "tags must hold integers from 0"),
    ],
)
def test_bad_item_refuses_its_whole_batch(table, item, columns, error, message):
    with pytest.raises(error, match=message):
        table.put_many([(b"good", b"v"), item], **columns)
    assert table.stats() == (0, 0, 0)
    table.put(b"next", b"v")
    assert list(table.scan()) == [(b"next", b"v")]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: table.put_many({b"ab": b"1"}), r"not a dict. Pass its \.items"),
        (lambda table: table.get_many(b"key"), "single one in a list"),
        (lambda table: table.delete_many(b""), "single one in a list"),
        (lambda table: table.put(b"k", b"v", time_ms=1.5), "time_ms must be an integer, not float"),
    ],
)
def test_argument_of_the_wrong_shape_is_named(table, call, message):
    with pytest.raises(TypeError, match=message):
        call(table)


def test_value_past_the_limit_is_refused(table):
    with pytest.raises(ValueError, match="over the limit of 268,435,456"):
        table.put(b"key", bytes(fifokv.MAX_VALUE_BYTES + 1))


@pytest.mark.parametrize("method", ["get", "delete", "scan"])
def test_text_in_place_of_a_key_is_refused(table, method):
    with pytest.raises(TypeError, match="must be bytes"):
        getattr(table, method)("text")


@pytest.mark.parametrize("asynchronous", [True, False])
def test_many_scattered_values_come_back_in_the_order_asked(path, monkeypatch, asynchronous):
    if not asynchronous:
        monkeypatch.setattr(aio, "_take_queue", lambda: None)
    records = numbered(400, size=100_000)
    with fifokv.open(path, file_bytes=2**21, max_open_files=3) as store:
        table = store.table("t", HOUR)
        put_each(table, records)
        table.flush()
        keys = Random(0).sample(list(records), 200)
        assert table.get_many(keys) == [records[key] for key in keys]


def test_scan_seeks_both_ways_within_its_range(table):
    put_each(table, numbered(3000, size=20))
    scan = table.scan(b"key-01", stop=b"key-01500")
    for target, found in [(b"key-01400x", b"key-01401"), (b"", b"key-01000"), (b"key-01499", b"key-01499")]:
        scan.seek(target)
        assert next(scan)[0] == found
    assert list(scan) == []
    scan.seek(b"key-01498")
    assert len(list(scan)) == 2


def test_scan_sees_every_key_once_while_files_are_sealed_under_it(table):
    records = numbered(3000, size=20)
    put_each(table, records)
    seen = []
    for key, value in table.scan():
        seen.append(key)
        table.put(key, value)
    assert seen == list(records)


@pytest.mark.parametrize("method", ["scan", "scan_stamps"])
def test_scan_sees_a_key_that_is_renewed_under_it_before_its_old_record_expires(store, method):
    table, keys = store.table("t", SECOND, own_clock=True), [b"a", b"b", b"c"]
    table.set_clock(0)
    table.put_many([(key, bytes(4 * 2**20)) for key in keys])
    scan = getattr(table, method)()
    assert next(scan)[0] == b"a"
    table.put(b"b", b"renewed", time_ms=900)
    table.set_clock(1500)
    assert list(scan) == [(b"b", b"renewed" if method == "scan" else (900, 0))]


def test_metadata_that_python_calls_equal_is_still_replaced(table):
    for metadata in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"b": 2, "a": True}):
        table.set_metadata(metadata)
        assert repr(table.metadata) == repr(metadata)


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_compression_shrinks_what_it_can_and_leaves_the_rest_alone(store, path, compression):
    records = {b"text": b"feature " * 50_000, b"noise": Random(0).randbytes(5000), b"empty": b""}
    table = store.table("t", HOUR, compression=compression)
    table.put_many(records.items())
    table.flush()
    assert table.stats().disk_bytes < 20_000
    assert records[b"noise"] in sst_files(path)[0].read_bytes()
    assert dict(store.table("t", compression=None).scan()) == records


def test_record_expires_once_its_time_and_ttl_are_before_the_clock(store):
    table = store.table("t", SECOND, own_clock=True)
    table.put(b"key", b"value", time_ms=5000, tag=2**64 - 1)
    table.set_clock(6000)
    assert (table.get(b"key"), table.stamps([b"key"])) == (b"value", [(5000, 2**64 - 1)])
    table.set_clock(6001)
    assert (table.get(b"key"), table.stamps([b"key"]), list(table.scan())) == (None, [None], [])


def test_put_needs_a_time_from_somewhere(store, table):
    with pytest.raises(fifokv.Error, match="set_clock"):
        store.table("own", HOUR, own_clock=True).put(b"key", b"value")
    with pytest.raises(fifokv.Error, match="own_clock=True"):
        table.set_clock(0)
    before_ms = time.time_ns() // 10**6
    table.put(b"key", b"value")
    assert before_ms <= table.stamps([b"key"])[0][0] <= time.time_ns() // 10**6


def test_files_of_an_idle_table_expire_by_themselves(store, path):
    table = store.table("t", timedelta(milliseconds=50))
    put_each(table, numbered(100))
    wait_until(lambda: not sst_files(path))
    assert table.stats()[:2] == (0, 0)


def test_old_files_still_expire_after_a_restart(path):
    filled(path, numbered(100))
    with open_small(path) as store:
        store.table("t", timedelta(milliseconds=1))
        wait_until(lambda: not sst_files(path))


def test_wall_clock_never_expires_a_table_with_its_own_clock(path):
    with open_small(path) as store:
        store.table("t", SECOND, own_clock=True).put(b"key", b"value", time_ms=0)
    with open_small(path) as store:
        table = store.table("t", SECOND)
        table.expire()
        assert table.get(b"key") == b"value"


def test_fresh_record_outlives_the_old_ones_in_its_file(store):
    table = store.table("t", SECOND, own_clock=True)
    table.put_many([(b"old", bytes(40_000)), (b"fresh", b"value")], times_ms=[0, 9000])
    table.set_clock(9500)
    table.expire()
    assert list(table.scan()) == [(b"fresh", b"value")]
