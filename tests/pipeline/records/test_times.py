import pytest

from pipeline.model import Unusable
from pipeline.records.times import AmbiguousTime, TimeReader
from tests.pipeline.records.sample import T

DAY_MS = 86_400_000


@pytest.mark.parametrize(
    ("value", "after_ms"),
    [
        (1767225600, 0),
        (1767225600.001, 1),
        (1767225600123, 123),
        (1767225600123.9, 123),
        (1767225600001999, 1),
        (1767225600001999999, 1),
        (1.7672256e18, 0),
        (" 1767225600000 ", 0),
        (b"1767225600.25", 250),
        ("1767225600." + "9" * 40, 999),
        ("2026-01-01", 0),
        ("2026-01-01T00:00:00.123999999Z", 123),
        ("2026-01-01T08:00:01+08:00", 1000),
        ("2026-01-01 00:00:02", 2000),
        ("2026/01/02 00:00", DAY_MS),
        ("2026年1月2日 00:00", DAY_MS),
        ("13/01/2026", 12 * DAY_MS),
        ("1/13/2026 12:00 AM", 12 * DAY_MS),
        ("01/01/2026", 0),
        ("02 Jan 2026", DAY_MS),
        ("Dec 31, 2025 7pm EST", 0),
        ("Thu, 01 Jan 2026 00:00:00 GMT", 0),
        ("Thu Jan 01 2026 08:00:00 GMT+0800 (China Standard Time)", 0),
        ("2026-01-01 08:00:00 +0800 CST", 0),
        ("2026-01-01T01:00:00+01:00[Europe/Paris]", 0),
        ("31/Dec/2025:17:00:00 -0700", 0),
    ],
)
def test_a_time_is_read_in_any_clear_spelling(value, after_ms):
    assert TimeReader().read(value) == T + after_ms


@pytest.mark.parametrize("text", ["01/02/2026 10:00", "02.01.2026", "13/01/26", "2026-01-01 00:00 CST"])
def test_an_ambiguous_time_is_never_guessed(text):
    with pytest.raises(AmbiguousTime, match="set time_format"):
        TimeReader().read(text)


@pytest.mark.parametrize(
    "value",
    [
        *(
            None,
            True,
            [T],
            {},
            "",
            "soon",
            "10:00",
            "Jan 2026",
            "Monday",
            "2026-13-01",
            "2026-01-01 00:00 +9900",
        ),
        *(0, -T, 946_684_799, "1999-12-31", 10**30, "9" * 90 + ".5", "1" * 5000, float("nan"), 1e300),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_anything_else_is_invalid(value):
    with pytest.raises(Unusable):
        TimeReader().read(value)


@pytest.mark.parametrize(
    ("options", "value", "expected_ms"),
    [
        ({"unit": "ms"}, 5, 5),
        ({"unit": "s"}, "1.5", 1500),
        ({"unit": "us"}, T, T // 1000),
        ({"pattern": "%d/%m/%Y"}, "02/01/2026", T + DAY_MS),
        ({"pattern": "%Y%m%d%H"}, 2026010200, T + DAY_MS),
        ({"zone": "+08:00"}, "2026-01-01 08:00", T),
        ({"zone": "Europe/Paris"}, "2026-07-01 02:00", T + 181 * DAY_MS),
        ({"zone": "Europe/Paris"}, "2026-01-01T00:00Z", T),
    ],
)
def test_unit_format_and_zone_override_the_defaults(options, value, expected_ms):
    assert TimeReader(**options).read(value) == expected_ms
