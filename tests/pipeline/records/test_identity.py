import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.model import Unusable
from pipeline.records.limits import MAX_RECORD_BYTES
from tests.pipeline.records.sample import BY_FIELDS, T, example_of, formats_of, record

BY_MESSAGE = formats_of()
BY_JSON = formats_of(BY_FIELDS)
BY_HEADERS = formats_of('key_header = "id"\ntime_header = "ts"')
BULK = list(range(1000))


def test_the_kafka_key_and_timestamp_serve_without_a_look_at_the_payload():
    assert BY_MESSAGE.identify(record(b"not json", key=b"\xff\x00")) == (b"\xff\x00", T)


@pytest.mark.parametrize(
    ("key", "expected"), [(42, b"42"), ("42", b"42"), (2**70, b"%d" % 2**70), ("é", b"\xc3\xa9")]
)
def test_ids_compare_as_text(key, expected):
    assert BY_JSON.identify(record({"id": key, "ts": T + 600_000})) == (expected, T + 600_000)


@pytest.mark.parametrize("time", [b"1767225600", b"2026-01-01T00:00:00Z", T.to_bytes(8)])
def test_the_last_header_of_a_name_gives_the_key_and_the_time(time):
    headers = [("id", b"old"), ("ts", time), ("id", b"new")]
    assert BY_HEADERS.identify(record(b"", headers=headers, timestamp_ms=None)) == (b"new", T)


def test_features_of_an_example_give_the_key_and_the_time():
    formats = formats_of(BY_FIELDS + 'format = "example"')
    assert formats.identify(record(example_of(id=[42], ts=[T - 1], other=[0.5]))) == (b"42", T - 1)
    with pytest.raises(Unusable, match='key field "id" is missing'):
        formats.identify(record(example_of(ts=[T])))


@pytest.mark.parametrize(
    ("formats", "bad", "message"),
    [
        (BY_MESSAGE, record(None), "tombstone"),
        (BY_MESSAGE, record({}, key=None), "the Kafka message's key is missing"),
        (BY_MESSAGE, record({}, key=b""), "is empty"),
        (BY_MESSAGE, record({}, timestamp_ms=None), "timestamp is missing"),
        (BY_MESSAGE, record({}, timestamp_ms=T // 1000), "before the year 2000"),
        (BY_JSON, record({"id": None, "ts": T}), 'key field "id" is missing'),
        (BY_JSON, record({"id": 1.5, "ts": T}), "neither text nor an integer"),
        (BY_JSON, record({"id": True, "ts": T}), "neither text nor an integer"),
        (BY_JSON, record({"id": "k"}), 'time field "ts" is missing'),
        (BY_JSON, record({"id": "k", "ts": T + 600_001}), "ahead of the Kafka timestamp"),
        (BY_JSON, record(json.dumps({"id": "k", "ts": T, "a": BULK}).encode()[:-9]), "not JSON"),
        (BY_HEADERS, record({}), 'key header "id" is missing'),
        (BY_HEADERS, record({}, headers=[("id", b"k"), ("ts", None)]), 'time header "ts" is missing'),
    ],
)
def test_a_record_without_a_usable_key_or_time_is_invalid(formats, bad, message):
    with pytest.raises(Unusable, match=message) as rejection:
        formats.identify(bad)
    assert rejection.value.reason == "invalid"


def test_a_record_or_a_key_is_too_large_only_past_its_limit():
    assert BY_MESSAGE.identify(record(bytes(MAX_RECORD_BYTES), key=b"k" * 1024))[1] == T
    for large in (record(bytes(MAX_RECORD_BYTES + 1)), record({}, key=b"k" * 1025)):
        for read in (BY_MESSAGE.identify, BY_MESSAGE.action):
            with pytest.raises(Unusable, match="the limit is") as rejection:
                read(large)
            assert rejection.value.reason == "too_large"


def test_a_large_record_with_its_ids_at_an_end_is_not_parsed_until_it_is_due():
    value = b'{"id": "k", "a": [' + b"oops " * 1000 + b'], "ts": 1767225600}'
    assert BY_JSON.identify(record(value)) == (b"k", T)
    with pytest.raises(Unusable, match="not JSON"):
        BY_JSON.request(value)


DECOY = {"id": "decoy", "ts": T - 5000}
MEMBERS = st.sampled_from(
    [DECOY, [DECOY], {"a": 1} | DECOY, {"a": DECOY}, json.dumps({"a": 1} | DECOY), float("nan"), None, BULK]
) | st.text('\\",:{}[] id', max_size=8)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(MEMBERS, max_size=5), st.randoms(use_true_random=True), st.sampled_from([None, 1]))
def test_the_top_level_ids_of_a_large_record_are_found_wherever_they_are(values, random, indent):
    members = [
        ("id", 'k"},'),
        ("ts", T),
        ("bulk", BULK),
        *((f"m{at}", value) for at, value in enumerate(values)),
    ]
    random.shuffle(members)
    assert BY_JSON.identify(record(json.dumps(dict(members), indent=indent).encode())) == (b'k"},', T)
