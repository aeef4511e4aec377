import pytest

from fifokv.serve.replies import Refused
from fifokv.serve.scanning import Cursors, Pattern


@pytest.mark.parametrize(
    ("glob", "prefix", "fitting", "others"),
    [
        (b"user:*", b"user:", [b"user:", b"user:\n\xff"], [b"user", b"a user:"]),
        (b"h?llo", b"h", [b"hello", b"h\nllo"], [b"hllo", b"hello!"]),
        (b"*a*ab", b"", [b"aab", b"xaxabab"], [b"ab", b"aaba"]),
        (b"h[c-ax]", b"h", [b"hb", b"hx"], [b"hd", b"h-"]),
        (b"[^a\\]]", b"", [b"b", b"^"], [b"a", b"]"]),
        (b"a\\*.(", b"a*.(", [b"a*.("], [b"ab.(", b"a*x("]),
        (b"a[]", b"a", [], [b"a", b"a[]"]),
        (b"*a" * 200 + b"*b", b"", [b"a" * 200 + b"b"], [b"a" * 5000]),
    ],
    ids=range(8),
)
def test_patterns_match_as_in_redis(glob, prefix, fitting, others):
    pattern = Pattern(glob)
    assert (pattern.prefix, list(filter(pattern.matches, fitting + others))) == (prefix, fitting)


def test_a_long_scan_does_not_push_out_the_cursor_of_a_slow_one():
    cursors, fast = Cursors(), b"0"
    slow = cursors.make("t", b"slow", b"0")
    for _ in range(1000):
        cursors.start_of("t", fast)
        fast = cursors.make("t", bytes(60_000), fast)
    assert cursors.start_of("t", slow) == cursors.start_of("t", slow) == b"slow"


def test_abandoned_cursors_are_forgotten_and_then_refused():
    cursors = Cursors()
    first, *_, last = [cursors.make("t", bytes(60_000), b"0") for _ in range(1000)]
    for table, cursor in [("t", first), ("other", last)]:
        with pytest.raises(Refused, match="Start again from 0"):
            cursors.start_of(table, cursor)
