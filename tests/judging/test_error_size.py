import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.values import NO_DATA, Value
from harness.judging.compare import Sample
from harness.judging.error_size import error_size


def size(got, wanted, bound=None, step=None):
    got, wanted, bound = (x and Value.of(np.array(x)) for x in (got, wanted, bound))
    figures = error_size([Sample("set", got, wanted, bound=bound)], step)
    return figures["relative_error"], figures["share_wrong"], figures["constant"]


@pytest.mark.parametrize(
    ("got", "wanted", "figures"),
    [
        ([1, 2, 3, -8], [1, 2, 5, -8], (0.25, 0.25, 0)),
        ([1.5, 4.0], [1, 4], (0.125, 0.5, 0)),
        ([0, 0], [0, 4], (1, 0.5, 1)),
        ([3, 3], [2, 4], (0.25, 1, 1)),
        ([0, 0], [4, 4], (1, 1, 1)),
        ([3], [4], (0.25, 1, 0)),
        ([1, 0], [0, 0], (math.inf, 0.5, 0)),
        ([math.nan, 1.0], [2.0, 1.0], (math.inf, 0.5, 0)),
        ([math.nan, math.inf, 1.0, 2.0], [math.nan, math.inf, 2.0, 2.0], (0.5, 0.25, 0)),
        ([[1, 2]], [1, 2], (math.inf, 1, 0)),
    ],
)
def test_the_figures(got, wanted, figures):
    assert size(got, wanted) == figures


def test_an_element_within_its_bound_or_its_step_is_not_counted():
    assert size([1.25, 3.0], [1.0, 4.0], bound=[0.5, 0.5])[1] == 0.5
    assert size([1.0001, 3.0], [1.0, 4.0], step=1.0)[1] == 0.5


def test_single_values_that_agree_by_chance_are_not_a_constant():
    two = Value.of(np.array([2]))
    samples = [Sample("set", two, Value.of(np.array([wanted]))) for wanted in (1, 2)]
    assert error_size(samples, None)["constant"] == 0


def test_a_set_of_extremes_does_not_hide_the_error_in_another():
    huge, four, five = (Value.of(np.array([value])) for value in (1e38, 4.0, 5.0))
    samples = [Sample("extremes", huge, huge), Sample("random", five, four)]
    assert error_size(samples, None)["relative_error"] == 0.25


@given(st.lists(st.floats(width=32), min_size=1, max_size=8).filter(any))
def test_zeros_are_told_from_any_other_answer(wanted):
    assert size([0.0] * len(wanted), wanted)[2] == 1
    assert size(wanted, wanted) == (0, 0, 0)


def test_an_exact_output_beside_a_bounded_one_has_no_bound():
    got, wanted = (Value.of(np.array(own)) for own in ([1, 2, 3], [1, 2, 4]))
    figures = error_size([Sample("set", got, wanted, bound=NO_DATA)], None)
    assert figures["share_wrong"] == pytest.approx(1 / 3)
