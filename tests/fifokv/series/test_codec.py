import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fifokv.series.codec import decode_field, encode_field
from fifokv.series.points import Field

INTEGERS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)


def stored(values):
    return encode_field(Field(np.arange(len(values)), values), len(values))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(INTEGERS | st.sampled_from([-(2**63), 2**63 - 1, 0]), min_size=1)
    | st.lists(FLOATS, min_size=1)
    | st.lists(st.integers(-(10**6), 10**6).map(lambda n: n / 100) | st.just(-0.0), min_size=1)
)
def test_numbers_come_back_bit_for_bit(numbers):
    values = np.array(numbers)
    decoded = decode_field(stored(values)).values
    assert (decoded.dtype, decoded.tobytes()) == (values.dtype, values.tobytes())


def test_regular_times_and_slow_gauges_take_little_room():
    steps = np.random.default_rng(1).integers(-20, 21, 8000)
    assert len(stored(1_767_225_600_000 + 10_000 * np.arange(8000))) < 200
    assert len(stored((5000 + steps.cumsum()) / 100)) < 8000
