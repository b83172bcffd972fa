"""Large float outputs are compared piece by piece, which must change no verdict and no figure."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.values import Value
from harness.judging import totals
from harness.judging.judge import judge
from harness.judging.repeats import first_occurrences
from tests.bundles import bundle_of, random_outputs


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 119), st.sampled_from([0, 0.1, 0.6, 1.5]))
def test_the_size_of_a_piece_changes_nothing(seed, piece, share):
    right = random_outputs("float_deep", (2, 3, 4, 5), seed)
    bundle = bundle_of("float_deep", right, bound=1e-3, pytorch_error=1e-4)
    noise = np.random.default_rng(seed).uniform(0, share * 1e-3, right[0].shape)
    outputs = [(Value.of((x * (1 + noise)).astype(np.float32), (0, 2, 3, 1)),) for x in right]
    whole = judge(bundle, outputs)
    with mock.patch.object(totals, "ELEMENTS_IN_A_PIECE", piece):
        in_pieces = judge(bundle, outputs)
    assert in_pieces.message == whole.message
    name = "device vs float model"
    assert in_pieces.errors[name][0] == pytest.approx(whole.errors[name][0])
    assert share == 0.6 or (whole.verdict == "pass") == (share < 1)


@pytest.mark.parametrize("rule", ["float", "exact"])
def test_the_last_element_of_a_large_output_counts(rule):
    right = np.zeros(3 * totals.ELEMENTS_IN_A_PIECE + 1, np.float32)
    assert judge(bundle_of(rule, [right]), [(Value.of(right),)]).verdict == "invalid_case"
    right[-1] = 1
    bundle = bundle_of(rule, [right])
    assert judge(bundle, [(Value.of(right),)]).verdict == "pass"
    assert judge(bundle, [(Value.of(right * np.float32(1.05)),)]).verdict == "mismatch"


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 60), st.sampled_from([0.2, 0.45, 0.6, 0.9]))
def test_repeats_count_once_however_the_output_is_divided(seed, piece, share):
    random = np.random.default_rng(seed)
    values = np.append(random.normal(size=random.integers(2, 200)), 0).astype(np.float32)
    errors = random.uniform(0, share * 1e-3, values.size)
    picks = [random.integers(values.size, size=(10, 30)) for _ in range(3)]
    bundle = bundle_of("float", [values[own] for own in picks], bound=1e-3)
    outputs = [(Value.of((values * (1 + errors)).astype(np.float32)[own]),) for own in picks]
    whole = judge(bundle, outputs)
    with mock.patch.object(totals, "ELEMENTS_IN_A_PIECE", piece):
        in_parts = judge(bundle, outputs)
    assert (in_parts.message, in_parts.error_map) == (whole.message, whole.error_map)


@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, 2.0, np.nan])] * 3), max_size=60))
def test_the_first_of_each_computation_counts(rows):
    # Unlike those of tuples, comparisons of floats never find a NaN equal to itself.
    wanted = [
        not any(all(map(float.__eq__, row, earlier)) for earlier in rows[:number])
        for number, row in enumerate(rows)
    ]
    assert first_occurrences(*np.reshape(rows, (-1, 3)).T).tolist() == wanted
