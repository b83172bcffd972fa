"""The limits of a deep graph widen only as far as PyTorch is measured to differ from itself."""

import dataclasses

import numpy as np
import pytest
import torch

from harness import check
from harness.bundle import Reference
from harness.certification.departures import _is_as_strict
from harness.judge import judge
from harness.lowering.float64_sums import Float64Sums
from harness.rules.table import QUANTIZED_DEEP, QUANTIZED_SWAYING
from harness.values import Value
from harness.verdicts import Verdict
from tests.bundles import as_outputs, bundle_of, on_grid, random_outputs
from tests.modules import randn, seeded

RIGHT = random_outputs("quantized_deep", [1000], seed=0)


def scattered(steps, seed, offset=0):
    random = np.random.default_rng(seed)
    return [x + on_grid(random.normal(offset, steps, x.shape).round()) for x in RIGHT]


@pytest.mark.parametrize(
    ("rule", "sway", "error", "offset", "verdict"),
    [
        ("quantized_swaying", 3, 3, 1, Verdict.PASS),
        ("quantized_swaying", 3, 7, 0, Verdict.MISMATCH),
        ("quantized_swaying", 3, 2, 4, Verdict.MISMATCH),
        ("quantized_swaying", 1, 3, 0, Verdict.MISMATCH),
        ("quantized_deep", 3, 3, 0, Verdict.MISMATCH),
    ],
)
def test_an_error_is_held_to_the_sway(rule, sway, error, offset, verdict):
    bundle = bundle_of(rule, RIGHT)
    sets = tuple(
        dataclasses.replace(
            each, references={**each.references, Reference.FLOAT64_SUMS: (Value.of(other),)}
        )
        for each, other in zip(bundle.sets, scattered(sway, seed=1), strict=True)
    )
    outputs = as_outputs(scattered(error, seed=2, offset=offset))
    assert judge(dataclasses.replace(bundle, sets=sets), outputs).verdict is verdict


def test_sums_are_taken_in_float64_and_come_back_in_float32():
    x, ones = torch.tensor([[2.0**30, *[1.0] * 62, -(2.0**30)]]), torch.ones(1, 64)
    with Float64Sums():
        total = torch.ops.aten.linear.default(x, ones)
    assert (total.item(), total.dtype) == (62, torch.float32)


def test_a_package_cannot_swap_it_for_the_listed_rule():
    assert not _is_as_strict(QUANTIZED_SWAYING, QUANTIZED_DEEP)


@pytest.mark.parametrize("named", [None, "quantized_swaying"])
def test_it_applies_only_when_named(named):
    layers = seeded(lambda: torch.nn.Sequential(*(torch.nn.Conv1d(4, 4, 1) for _ in range(5))))
    result = check(layers, randn(1, 4, 50), "xnnpack_int8", rule=named)
    assert (result.verdict, result.rules) == ("pass", (named or "quantized_deep",))
