import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.values import Value
from harness.judging.compare import Sample
from harness.judging.stated_tolerance import StatedTolerance, compare_stated

NUMBERS = st.sampled_from([0.0, 1.0, 1.25, -2.0, 1024.0, 1025.0, np.nan, np.inf, -np.inf])
SIZES = st.sampled_from([0.0, 2**-10, 0.25, 4.0])


def meets(got, wanted, step=0.0, atol=0, rtol=0, qtol=0):
    sample = Sample("set", *(Value.of(np.array(own, np.float32)) for own in (got, wanted)))
    tolerance = StatedTolerance(atol=atol, rtol=rtol, qtol=qtol)
    return compare_stated([(sample, tolerance)], step).problem is None


@settings(max_examples=200)
@given(NUMBERS, NUMBERS, SIZES, SIZES)
def test_atol_and_rtol_mean_what_they_do_in_allclose(got, wanted, atol, rtol):
    close = np.allclose(got, wanted, rtol=rtol, atol=atol, equal_nan=True)
    assert meets([got], [wanted], atol=atol, rtol=rtol) == close


def test_qtol_counts_whole_steps_and_only_in_a_quantized_output():
    step = 0.0137
    values = np.arange(-255, 254, dtype=np.float32)
    wanted, one_off, two_off = ((values + off) * np.float32(step) for off in range(3))
    assert meets(one_off, wanted, step, qtol=1)
    assert not meets(two_off, wanted, step, qtol=1)
    assert not meets(one_off, wanted, step)
    assert not meets(one_off, wanted, 0.0, qtol=1)
