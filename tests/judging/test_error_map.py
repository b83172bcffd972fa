import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core.values import Value
from harness.judging.bundle_files import load_bundle
from harness.judging.error_map import Spread, map_errors
from harness.judging.judge import judge
from tests.support import ROOT


@given(st.lists(st.integers(1, 90), max_size=3), st.data())
def test_one_wrong_element_shows_in_its_place_however_large_the_output(shape, data):
    error = np.zeros(shape)
    index = tuple(data.draw(st.integers(0, size - 1)) for size in shape)
    error[index] = -3
    found = map_errors(Spread("set", error, "steps"), 0)
    cells = np.array([[list(map(int, row)) for row in plane] for plane in found.planes])
    place = [at // step for at, step in zip((0, 0, 0, *index)[-3:], found.cell, strict=True)]
    assert np.argwhere(cells).tolist() == [place]
    assert cells.size <= 2048
    assert found.largest == 3


def test_no_error_is_too_small_or_too_large_to_show():
    found = map_errors(Spread("set", np.array([0, 1e-300, 5e299, 1e300, np.nan, np.inf])), 0)
    assert found.planes == (("015999",),)


@pytest.mark.parametrize("target", ["cpu", "u55"])
@pytest.mark.parametrize("fault", [np.nan, 1000.0])
def test_a_mismatch_carries_its_map_and_a_pass_none(target, fault):
    bundle = load_bundle(ROOT / f"tests/formats/v1/{target}-bundle")
    outputs = [input_set.expected for input_set in bundle.sets]
    assert judge(bundle, outputs).error_map is None
    array = outputs[1][0].array.copy()
    array.flat[-1] = fault
    found = judge(bundle, [outputs[0], (Value.of(array),), *outputs[2:]]).error_map
    assert found.label.startswith("input set 1")
    assert found.shape == array.shape
    assert "".join(map("".join, found.planes)) == "0" * (array.size - 1) + "9"
