"""Which inputs a program is run on, and which cases are refused as their author's fault."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from harness import Tester, VerdictError, check
from harness.core.verdicts import Failure
from harness.graphs.model import Example, ModelUnderTest
from harness.references.input_sets import InputSets
from harness.references.repeatability import repeatable_outputs
from tests.modules import Call, randn


def input_sets(function, *inputs, shapes=None):
    model = ModelUnderTest(Call(function), (Example("given", inputs, True),), derive=True)
    exported = torch.export.export(model.module, inputs, dynamic_shapes=shapes and (shapes,))
    return InputSets(model, exported, seed=0)


@pytest.mark.parametrize(
    ("function", "constant"),
    [
        (torch.mul, torch.ones(2, 8)),
        (torch.add, torch.zeros(2, 8)),
        (torch.mul, torch.tensor(1.0)),
        (torch.mul, torch.ones(2, 8, dtype=torch.int64)),
        (torch.add, torch.zeros(8, dtype=torch.uint8)),
        (torch.add, torch.zeros(8, dtype=torch.bfloat16)),
        (torch.div, torch.ones(2, 8)),
        (lambda x, mask: x.masked_fill(~mask, 0), torch.ones(2, 8, dtype=torch.bool)),
        (lambda x, index: x[index], torch.ones(3, dtype=torch.int64)),
        (lambda x, offset: x + (-offset).relu(), torch.zeros(8)),
    ],
)
def test_a_constant_input_is_varied_so_that_ignoring_it_shows(function, constant):
    sets = input_sets(function, randn(2, 8), constant)
    labels = [example.label for example in sets.examples]
    assert labels == ["given", "shuffled", "extremes", "inputs_1 varied"]
    x, varied = sets.examples[-1].arguments
    assert function(x, varied).isfinite().all()
    assert not torch.equal(function(x, varied), function(x, constant))
    assert sets.notes == []


def test_a_closed_gate_does_not_hide_a_mask():
    inputs = randn(8), torch.ones(8), torch.tensor(True)
    sets = input_sets(lambda x, mask, gate: x * mask * gate, *inputs)
    assert any(gate and not mask.all() for _, mask, gate in (x.arguments for x in sets.examples))


def test_a_program_that_ignores_a_mask_of_ones_is_a_mismatch():
    from executorch.exir.pass_base import ExportPass

    class SkipProducts(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            return (
                args[0] if "mul" in op.__name__ else super().call_operator(op, args, kwargs, meta)
            )

    tester = Tester(Call(lambda x, mask: (x * mask).sum(1)), (randn(2, 8), torch.ones(2, 8)))
    tester.export().to_edge().run_passes([SkipProducts]).to_executorch()
    with pytest.raises(VerdictError, match=r"(?s)mismatch.*inputs_1 varied"):
        tester.run_method_and_compare_outputs()


def test_the_result_names_an_input_that_never_varies_and_each_dropped_set():
    def function(x, one):
        return (x[1:] - x[:-1]).log() + (-(one - 1).abs()).sqrt()

    result = check(Call(function), (torch.arange(12.0) ** 2, torch.ones(1)))
    assert result.verdict == "pass", result.message
    assert "'shuffled' was dropped: the module returns NaN or infinity" in result.message
    assert "'extremes' was dropped" in result.message
    assert "set that varies input 1 (inputs_1) was dropped" in result.message
    assert "No input set varies input 0 (inputs_0), input 1 (inputs_1)" in result.message


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.dropout(x, training=True),
        lambda x: x + np.random.rand(),
        lambda x: x + np.random.default_rng().random(),
        lambda x: x if random.random() < 0.5 else -x,
    ],
)
def test_a_module_whose_runs_differ_is_refused(function):
    random.seed(0)
    with pytest.raises(Failure, match="Two eager runs"):
        repeatable_outputs(Call(function), (randn(2),))


def test_randomness_is_the_cases_fault_even_where_the_given_input_hides_it():
    for function in (nn.functional.dropout, lambda x: x * (1 + random.random())):
        result = check(Call(function), (torch.zeros(8),))
        assert (result.verdict, result.stage) == ("invalid_case", "eager")


def test_a_graph_that_draws_is_refused_though_a_seed_makes_its_runs_agree():
    def seeded_noise(x):
        torch.manual_seed(0)
        return x + torch.rand(4)

    with torch.random.fork_rng(devices=[]), pytest.raises(Failure, match=r"with aten\.rand"):
        input_sets(seeded_noise, randn(4))

    def switched_off(x):
        torch.rand([])
        x = nn.functional.dropout(nn.functional.dropout(x, 0.0, True), 0.5, False)
        return nn.functional.scaled_dot_product_attention(x, x, nn.functional.rrelu(x))

    assert len(input_sets(switched_off, randn(1, 2, 4, 4)).examples) == 3


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("changed", torch.zeros(1))
        self.register_buffer("replaced", torch.zeros(1))

    def forward(self, x):
        torch.rand([])
        self.replaced = self.replaced + 1
        return x + self.changed.add_(1) + self.replaced


def test_changing_buffers_and_unused_random_numbers_are_repeatable():
    assert repeatable_outputs(Counter(), (torch.zeros(1),))[0].item() == 2


def test_inputs_that_the_program_was_not_made_for_are_refused():
    rows = torch.export.Dim("rows", min=3, max=8)
    shapes = ({0: rows}, {0: rows, 1: torch.export.Dim.DYNAMIC}, None)
    sets = input_sets(
        lambda x, y, k: x.sum(1) + y.sum(1) * k, randn(4, 2), randn(4, 5), 2, shapes=shapes
    )
    sets.require_fit((randn(8, 2), randn(8, 1), 2))
    for inputs, problem in [
        ((randn(9, 2), randn(9, 5), 2), "size 9, and must be from 3 to 8"),
        ((randn(2, 2), randn(2, 5), 2), "size 2, and must be from 3 to 8"),
        ((randn(4, 3), randn(4, 5), 2), "size 3, and must be 2"),
        ((randn(4, 2), randn(5, 5), 2), "size 5, and must be 4"),
        ((randn(4, 2), randn(4, 6), 2), "size 6, and must be from 0 to 5"),
        ((randn(4, 2).double(), randn(4, 5), 2), "it is float64"),
        ((randn(4, 2), randn(4, 5), 3), "export fixed it at 2"),
        ((randn(4, 2),), "differ in number"),
    ]:
        with pytest.raises(Failure, match=problem) as refusal:
            sets.require_fit(inputs)
        assert refusal.value.verdict == "invalid_case"


def test_a_named_rule_must_fit_an_output():
    result = check(nn.Tanh(), (randn(8),), rule="quantized_chain")
    assert result.verdict == "invalid_case"
    assert "The rule 'quantized_chain' fits no output" in result.message
    result = check(Call(lambda x: (-x, x > 0)), (randn(8),), rule="float")
    assert (result.verdict, result.rules) == ("pass", ("float", "exact"))


def test_an_error_in_deriving_input_sets_is_not_blamed_on_the_case_or_the_toolchain(monkeypatch):
    monkeypatch.setattr("harness.references.input_sets.derived_examples", lambda *_: 1 / 0)
    result = check(nn.Tanh(), (randn(8),), isolate=False, cache=False)
    assert (result.verdict, result.stage) == ("infra_error", "reference")
