"""The limits of a deep graph widen only as far as PyTorch is measured to differ from itself."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from harness import check
from harness.certification.departures import _is_as_strict
from harness.core.values import Value
from harness.core.verdicts import Verdict
from harness.judging.bundle import Reference
from harness.judging.judge import judge
from harness.judging.rules import NUDGED_RUNS, QUANTIZED_DEEP, QUANTIZED_SWAYING
from harness.judging.sway import swayed
from harness.references.nudging import Nudging
from tests.bundles import as_outputs, bundle_of, on_grid, random_outputs
from tests.modules import randn, seeded, swaying_network

RIGHT = random_outputs("quantized_deep", [1000], seed=0)
LIMITS = ("max_steps", "max_mean", "max_share_differing", "max_gain_error")


def scattered(steps, seed, offset=0.0, drift=0.0, gain=0.0):
    """`drift` is the deviation of an offset that a whole output shares."""
    random = np.random.default_rng(seed)
    return [
        x
        + on_grid(
            (random.normal(random.normal(offset, drift), steps, x.shape) + gain * x * 20).round()
        )
        for x in RIGHT
    ]


def verdict(rule, sway, error, runs=NUDGED_RUNS):
    bundle = bundle_of(rule, RIGHT)
    nudged = zip(*(scattered(seed=seed, **sway) for seed in range(runs)), strict=True)
    sets = tuple(
        dataclasses.replace(
            input_set,
            references={**input_set.references, Reference.NUDGED: (Value.of(np.stack(outputs)),)},
        )
        for input_set, outputs in zip(bundle.sets, nudged, strict=True)
    )
    outputs = as_outputs(scattered(seed=100, **error))
    return judge(dataclasses.replace(bundle, sets=sets), outputs).verdict


@pytest.mark.parametrize(
    ("sway", "error", "expected"),
    [
        ({"steps": 3}, {"steps": 3}, Verdict.PASS),
        ({"steps": 3, "drift": 1}, {"steps": 3, "drift": 1}, Verdict.PASS),
        ({"steps": 3}, {"steps": 7}, Verdict.MISMATCH),
        ({"steps": 1}, {"steps": 3}, Verdict.MISMATCH),
        # Wide scatter excuses no offset and no gain.
        ({"steps": 3}, {"steps": 3, "offset": 1}, Verdict.MISMATCH),
        ({"steps": 3, "drift": 1}, {"steps": 3, "gain": 0.03}, Verdict.MISMATCH),
        # Each set alone could have drifted so far, but not all three one way.
        ({"steps": 3, "drift": 1}, {"steps": 3, "offset": 3}, Verdict.MISMATCH),
    ],
)
def test_each_figure_is_held_to_that_of_the_nudged_runs(sway, error, expected):
    assert verdict("quantized_swaying", sway, error) is expected


@pytest.mark.parametrize(("rule", "runs"), [("quantized_deep", 12), ("quantized_swaying", 11)])
def test_another_rule_or_an_incomplete_reference_widens_nothing(rule, runs):
    assert verdict(rule, {"steps": 3}, {"steps": 3}, runs) is Verdict.MISMATCH


@given(st.integers(0, 2**32), st.integers(0, 50), st.floats(0, 20))
def test_no_limit_becomes_tighter_and_none_widens_without_sway(seed, size, steps):
    random = np.random.default_rng(seed)
    errors = random.normal(0, steps, (NUDGED_RUNS, size)).round()
    signal = random.integers(-128, 128, size).astype(float)
    found = swayed(QUANTIZED_SWAYING, errors, signal)
    assert all(getattr(found, name) >= getattr(QUANTIZED_DEEP, name) for name in LIMITS)
    assert swayed(QUANTIZED_SWAYING, errors * 0, signal) == QUANTIZED_SWAYING


def test_only_computed_values_near_a_tie_round_otherwise():
    import harness.lowering.upstream  # noqa: F401

    def quantized(x):
        quantize = torch.ops.quantized_decomposed.quantize_per_tensor.default
        return set(quantize(x, 0.5, 0, -128, 127, torch.int8).tolist())

    ties = torch.full((100,), 1.25)
    with Nudging(torch.Generator().manual_seed(0)):
        found = [quantized(x) for x in (ties.clone().flip(0), (ties * 1).relu(), ties + 0.001)]
    assert found == [{2}, {2, 3}, {3}]


def test_a_package_cannot_swap_it_for_the_listed_rule():
    assert not _is_as_strict(QUANTIZED_SWAYING, QUANTIZED_DEEP)


@pytest.mark.parametrize(("layers", "rule"), [(1, "quantized"), (5, "quantized_deep")])
def test_naming_it_changes_nothing_for_a_graph_that_does_not_sway(layers, rule):
    calm = seeded(lambda: nn.Sequential(*(nn.Conv1d(4, 4, 1) for _ in range(layers))))
    result = check(calm, randn(1, 4, 50), "xnnpack_int8", rule="quantized_swaying")
    assert (result.verdict, result.rules) == ("pass", (rule,))


def test_a_graph_that_sways_keeps_the_fixed_limits_unless_it_is_named():
    unnamed = check(*seeded(swaying_network), "xnnpack_int8")
    assert unnamed.rules == ("quantized_deep",)
    assert "The rule 'quantized_swaying' allows for that" in unnamed.message
    named = check(*seeded(swaying_network), "xnnpack_int8", rule="quantized_swaying")
    assert (named.verdict, named.rules) == ("pass", ("quantized_swaying",))
    assert "The limits follow those runs" in named.message
