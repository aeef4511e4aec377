import re
from contextlib import suppress

import hiredis
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fifokv.serve.requests import Malformed, Parser, TooLarge

LIMIT = 2**20
repeatable = settings(max_examples=150, deadline=None, derandomize=True, database=None)
tricky = st.lists(
    st.sampled_from([*(bytes([c]) for c in b"*$%~:-01a \r\n"), b"\r\n", b"9" * 19]), max_size=14
)
words = tricky.map(b"".join)


def parse(*chunks, limit=LIMIT):
    parser, requests = Parser(), []
    for chunk in chunks:
        parser.feed(chunk)
        while request := parser.next(limit):
            requests.append(request)
    return requests


@repeatable
@given(st.lists(st.lists(words, min_size=1, max_size=4), max_size=4), st.integers(1, 40))
def test_requests_are_the_same_however_their_bytes_are_cut(requests, size):
    data = b"".join(
        hiredis.pack_command(tuple(request)) + b"PING 'a b'\r\n\r\n*0\r\n" for request in requests
    )
    expected = [each for request in requests for each in (request, [b"PING", b"a b"])]
    assert parse(*(data[at : at + size] for at in range(0, len(data), size))) == expected


@repeatable
@given(st.sampled_from([b"", b"*1\r\n", b"*2\r\n$1\r\na"]), words)
def test_any_bytes_give_lists_of_bytes_or_are_refused(start, rest):
    with suppress(Malformed):
        assert all(type(word) is bytes for request in parse(start, rest) for word in request)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"*-1\r\n", "expected a count"),
        (b"*x\r\n", "expected a count"),
        (b"*" + b"9" * 30, "expected a count"),
        (b"*1\r\n*1\r\n", "expected '$'"),
        (b"*1\r\n%1\r\n", "expected '$'"),
        (b"*1\r\n$-1\r\n", "expected '$'"),
        (b"*1\r\n$" + b"9" * 19 + b"\r\n", "expected '$'"),
        (b"*2\r\n$1\r\nab\r\n", "expected '$'"),
        (b"*1\r\n$1\r\nab\r\n", "expected the end"),
        (b'SET a "b\r\n', "unbalanced quotes"),
        (b"\x16\x03\x01\n", "plain words"),
        (b"POST / HTTP/1.1\r\n", "not HTTP"),
        (b"a" * 2**16, "inline command is over the limit"),
    ],
    ids=range(13),
)
def test_malformed_requests_are_refused_with_the_cause(data, cause):
    with pytest.raises(Malformed, match=re.escape(cause)):
        parse(data)


@pytest.mark.parametrize(
    "chunks",
    [
        [b"*2000000000\r\n"],
        [b"*1\r\n$1048577\r\n"],
        [b"*1\r\n$" + b"9" * 18 + b"\r\n"],
        [b"*2\r\n$600000\r\n", bytes(600_000), b"\r\n$600000\r\n"],
    ],
    ids=range(4),
)
def test_a_request_over_the_limit_is_refused_by_its_header_alone(chunks):
    with pytest.raises(TooLarge):
        parse(*chunks)
