import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness import Case, Input, UsageError, suite
from harness.core.operator_patterns import matches
from harness.suites import test_depthwise_conv as depthwise


def examples(*inputs, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Case("case", torch.nn.Identity, inputs)._subject().examples


@given(
    st.sampled_from([torch.float32, torch.int8, torch.int64]),
    st.integers(-100, 0),
    st.integers(1, 100),
)
def test_inputs_stay_in_their_domain_and_reach_its_edges(dtype, low, high):
    *ordinary, extremes = examples(Input((200,), dtype=dtype, low=low, high=high))
    assert set(extremes.arguments[0].tolist()) == {low, 0, high}
    assert not torch.equal(ordinary[0].arguments[0], ordinary[1].arguments[0])
    for (tensor,) in (example.arguments for example in ordinary):
        assert tensor.dtype == dtype
        assert low <= tensor.min() < tensor.max() <= high


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Case("a b", torch.nn.ReLU, []), "only letters"),
        (lambda: Case("a", torch.nn.ReLU, [], tier="nightly"), "no tier"),
        (lambda: Case("a", torch.nn.ReLU, [], rule="lax"), "no rule"),
        (lambda: suite([Case("a", torch.nn.ReLU, [])] * 2), "Repeated: a"),
    ],
)
def test_a_faulty_case_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_the_depthwise_cover_holds_every_pair():
    rows = [
        {
            **vars(conv),
            "batch": conv.shape[0],
            "channels": conv.shape[1],
            "multiplier": conv.multipliers[0],
        }
        for conv in depthwise.PAIRWISE
    ]
    for first, second in itertools.combinations(depthwise.FACTORS, 2):
        wanted = set(itertools.product(depthwise.FACTORS[first], depthwise.FACTORS[second]))
        assert {(row[first], row[second]) for row in rows} == wanted


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("aten.add", True),
        ("add", True),
        ("aten::add", True),
        ("torch.ops.aten.add.Tensor", True),
        ("executorch_exir_dialects_edge__ops_aten_add_Tensor", True),
        ("aten.ad", False),
        ("aten.add.Scalar", False),
        ("aten.addmm", False),
    ],
)
def test_patterns_match_whole_words(pattern, found):
    assert matches(pattern, "aten.add.Tensor") is found
