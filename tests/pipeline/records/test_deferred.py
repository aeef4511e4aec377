"""A job that writes few of a request's items leaves their floats as text. That must not show."""

import pytest

from pipeline.model import Subject, Unusable
from tests.pipeline.records.sample import ITEMS, formats_of, written

ALL, FEW = (formats_of(ITEMS, 'item = "item"', f"negative_rate = {rate}") for rate in (1.0, 0.1))


def outcome(formats, price, item):
    slate = b'{"slate": {"candidates": [{"id": "a", "price": %b}, {"id": "b", "price": [2]}, {"id": "c"}]}}'
    try:
        return written(formats, slate % price, [Subject(item, [0], ())])
    except Unusable as error:
        return str(error)


@pytest.mark.parametrize("item", [b"a", b"b", b"c"])
@pytest.mark.parametrize(
    "price",
    [
        *(
            b"1",
            b"-2.5E-3",
            b"[]",
            b"[ 1,\n2.5 ]",
            b"1e999",
            b"[1e999, 1]",
            b"NaN",
            b"null",
            b"true",
            b'"0.5"',
        ),
        *(b"[[]]", b"[[1]]", b"[1, [2]]", b"[[1], [2]]", b"[null]", b"{}", b'""', b'"cheap"', b'["e"]'),
    ],
)
def test_sampling_changes_neither_an_example_nor_a_reject(price, item):
    assert outcome(FEW, price, item) == outcome(ALL, price, item)
