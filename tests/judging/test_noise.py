"""The rules for a program whose graph is not known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.values import Value
from harness.core.verdicts import Verdict
from harness.judging.bundle import Bundle, InputSet, OutputRule, Reference
from harness.judging.bundle_files import load_bundle, save_bundle
from harness.judging.judge import judge
from tests.bundles import PROVENANCE, QPARAMS, as_outputs, on_grid
from tests.faults import FAULTS

NOISE, FIXED = "quantization_noise", "quantized_or_noisy"
BELOW_THE_NOISE = ("3% gain, quantized again", "a step up", "a step down")


def bundle_of(rule, expected, grid=QPARAMS):
    sets = tuple(InputSet("given", True, (), (Value.of(np.asarray(x)),)) for x in expected)
    return Bundle(b"", sets, (OutputRule(rule, grid),), PROVENANCE, expected_from="files")


def verdict(rule, expected, actual, grid=QPARAMS):
    return judge(bundle_of(rule, expected, grid), as_outputs(actual)).verdict


def floats(seed=0):
    return np.random.default_rng(seed).normal(0, 2, (3, 1, 4, 8, 8)).astype(np.float32)


def quantized(values):
    return on_grid(np.rint(values / QPARAMS.scale))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("rule", [NOISE, FIXED])
@settings(max_examples=5)
@given(st.integers(0, 2**32), st.integers(0, 2))
def test_a_planted_fault_in_one_set_is_no_pass(rule, fault, seed, faulty):
    model = floats(seed)
    device = list(quantized(model))
    assert verdict(rule, model, device) is Verdict.PASS
    device[faulty] = FAULTS[fault](device[faulty], QPARAMS.scale)
    subtle = Verdict.PASS if rule == NOISE else Verdict.INCONCLUSIVE
    assert verdict(rule, model, device) is (
        subtle if fault in BELOW_THE_NOISE else Verdict.MISMATCH
    )


@pytest.mark.parametrize(
    ("noise", "outcome"), [(0.05, "pass"), (0.2, "inconclusive"), (0.5, "mismatch")]
)
def test_noise_between_the_two_limits_is_inconclusive(noise, outcome):
    assert verdict(NOISE, floats(), quantized(floats() + noise * floats(1))) == outcome


def test_one_wild_element_or_a_constant_output_is_no_pass():
    device = quantized(floats())
    device.flat[5] += on_grid(50)
    assert verdict(NOISE, floats(), device) is Verdict.INCONCLUSIVE
    level = floats() / 20 + 5
    assert verdict(NOISE, level, quantized(level)) is Verdict.PASS
    assert verdict(NOISE, level, on_grid(np.full(level.shape, 100))) is Verdict.INCONCLUSIVE


def test_a_quiet_input_set_raises_no_alarm():
    model = floats() * np.float32([1, 1, 0.005]).reshape(3, 1, 1, 1, 1)
    assert verdict(NOISE, model, quantized(model)) is Verdict.PASS


def test_an_index_that_differs_accuses_nobody():
    assert verdict(NOISE, [[3]], [[3]], None) is Verdict.PASS
    assert verdict(NOISE, [[3]], [[4]], None) is Verdict.INCONCLUSIVE


@pytest.mark.parametrize("rule", [NOISE, FIXED, "quantized_deep"])
def test_integers_are_held_to_the_floats_before_those_were_clipped(rule, tmp_path):
    model = quantized(floats()[0] * 8)
    steps = np.clip(np.rint(model / QPARAMS.scale) + QPARAMS.zero_point, -128, 127).astype(np.int8)
    bundle = bundle_of(rule, [steps])
    assert judge(bundle, as_outputs([steps])).verdict is Verdict.PASS
    unclipped = replace(bundle.sets[0], references={Reference.FLOAT_MODEL: (Value.of(model),)})
    save_bundle(replace(bundle, sets=(unclipped,)), tmp_path)
    judgement = judge(load_bundle(tmp_path), as_outputs([steps]))
    assert judgement.verdict is Verdict.MISMATCH
    assert judgement.message.startswith("The device departs from the files")


def test_integers_that_all_stand_for_zero_prove_nothing():
    zeros = [np.full(16, QPARAMS.zero_point, np.int8)]
    assert verdict("quantized", zeros, zeros) is Verdict.INVALID_CASE


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [(np.float32, 1.2e-4, 1.6e-4), (np.float16, 0.0625, 0.125), (np.float64, 1e-5, 1.1e-5)],
)
def test_close_has_the_tolerances_of_torch_testing(dtype, within, beyond):
    right = np.array([100], dtype)
    assert verdict("close", [right], [right + dtype(within)], None) is Verdict.PASS
    assert verdict("close", [right], [right + dtype(beyond)], None) is Verdict.MISMATCH


def test_the_absolute_tolerance_hides_no_gain_in_small_outputs():
    small = floats() * np.float32(2e-5)
    assert verdict("close", small, small * np.float32(1.03), None) is Verdict.MISMATCH
