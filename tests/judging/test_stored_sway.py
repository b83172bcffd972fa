"""Bundles that were stored under quantized_swaying keep the limits of their nudged runs."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.certification.departures import _is_as_strict
from harness.core.errors import UsageError
from harness.core.values import Value
from harness.core.verdicts import Verdict
from harness.interfaces.registry import load_target, pick_devices
from harness.judging.bundle import Reference
from harness.judging.bundle_files import load_bundle
from harness.judging.judge import judge
from harness.judging.requirements import Requirements
from harness.judging.rules import NUDGED_RUNS, QUANTIZED_DEEP, QUANTIZED_SWAYING
from harness.judging.sway import swayed
from harness.running.engine import run_bundle
from tests.bundles import as_outputs, bundle_of, on_grid, random_outputs
from tests.support import ROOT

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


def test_a_package_cannot_swap_it_for_the_listed_rule():
    assert not _is_as_strict(QUANTIZED_SWAYING, QUANTIZED_DEEP)


def test_a_released_bundle_is_still_judged_by_its_nudged_runs():
    bundle = load_bundle(ROOT / "tests/formats/v1-more/swaying-bundle")
    (outcome,) = run_bundle(bundle, pick_devices(load_target("xnnpack_int8", None), ()), 120)
    assert outcome.verdict is Verdict.PASS and "'quantized_swaying'" in outcome.message
    assert outcome.details["errors"]["device vs quantized graph"][0]["max_steps"] > 8
    reversed_rows = [(Value.of(value.array[::-1]),) for (value,) in outcome.evidence.output_sets]
    assert judge(bundle, reversed_rows).verdict is Verdict.MISMATCH


@pytest.mark.parametrize("name", ["quantized_swaying", "quantized_sway"])
def test_a_case_cannot_name_it_and_is_not_offered_it(name):
    with pytest.raises(UsageError) as refusal:
        Requirements(rule=name)
    assert ("layer by layer" in str(refusal.value)) == (name == "quantized_swaying")
    assert "quantized_swaying" not in str(refusal.value).removeprefix(f"The rule '{name}'")
