"""Bounds and rules see the operators within branches and loops."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed

from harness.judging.rules import QUANTIZED_CHAIN
from harness.references.float_bounds import FloatBounds
from harness.references.rule_choice import choose_rules
from harness.references.traced import Arithmetic
from harness.traits import graphs
from tests.modules import Call, randn

ON, OFF = torch.ones(1), -torch.ones(1)


def bounds(function, *inputs):
    exported = torch.export.export(Call(function), inputs)
    return FloatBounds(exported, Arithmetic()).evaluate(inputs, with_reruns=True)


def product(x):
    return (torch.mm(x, x.permute(1, 0)),)


@pytest.mark.parametrize(
    "flow", [graphs.NESTED_BRANCHES, graphs.LOOP, graphs.MAP, graphs.SCAN], ids=lambda f: f.feature
)
def test_a_bound_within_control_flow_is_that_of_the_same_steps_in_a_row(flow, monkeypatch):
    x, y = randn(3, 200), randn(3, 200, seed=2)
    within = bounds(lambda x, y, a, b: flow.function(product, (x,), (y,), (a, b)), x, y, ON, OFF)
    # The graphs then use Python's own control flow, which export unrolls.
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: False)
    unrolled = bounds(lambda x, y: flow.function(product, (x,), (y,), (1, -1)), x, y)
    assert len(within) == len(unrolled)
    for found, wanted in zip(within, unrolled, strict=True):
        torch.testing.assert_close(found.wide, wanted.wide)
        torch.testing.assert_close(found.error, wanted.error, rtol=0.01, atol=0)


def test_roundings_within_a_branch_count():
    steps, grid = torch.ops.quantized_decomposed, (0.1, 0, -128, 127, torch.int8)

    def rounded(x):
        return steps.dequantize_per_tensor(steps.quantize_per_tensor(x, *grid), *grid)

    def branches(x, switch):
        return rounded(torch.cond(switch > 0, lambda: rounded(x.sin()).cos(), lambda: x.abs(), ()))

    exported = torch.export.export(Call(branches), (randn(4), ON))
    assert [rule.name for rule in choose_rules(exported, None)] == [QUANTIZED_CHAIN.name]
