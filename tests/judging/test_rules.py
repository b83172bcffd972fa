"""Plants faults under every rule of the table. Each must fail."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.values import Value
from harness.core.verdicts import Link, Verdict
from harness.judging.judge import judge
from harness.judging.rules import RULES, NoiseRule, QuantizedRule
from tests.bundles import QPARAMS, as_outputs, bundle_of, on_grid, random_outputs
from tests.faults import FAULTS

STEP_RULES = [name for name, rule in RULES.items() if isinstance(rule, QuantizedRule)]
# tests/judging/test_noise.py plants faults under the others.
STRICT_RULES = [name for name, rule in RULES.items() if not isinstance(rule, NoiseRule)]
seeds = st.integers(0, 2**32)
shapes = st.tuples(st.integers(1, 2), st.integers(2, 9), st.integers(4, 9), st.integers(4, 9))


def verdict(bundle, arrays):
    return judge(bundle, as_outputs(arrays)).verdict


@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=15)
@given(shapes, seeds)
def test_the_right_answer_passes(rule, shape, seed):
    outputs = random_outputs(rule, shape, seed)
    assert verdict(bundle_of(rule, outputs), outputs) is Verdict.PASS


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("rule", STRICT_RULES)
@settings(max_examples=10)
@given(shapes, seeds)
def test_a_planted_fault_fails(rule, fault, shape, seed):
    outputs = random_outputs(rule, shape, seed)
    wrong = [FAULTS[fault](output, QPARAMS.scale) for output in outputs]
    assert verdict(bundle_of(rule, outputs), wrong) is Verdict.MISMATCH


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("rule", STRICT_RULES)
@pytest.mark.parametrize("faulty_set", range(3))
def test_a_fault_in_one_input_set_fails(rule, fault, faulty_set):
    outputs = random_outputs(rule, (1, 4, 8, 8), 0)
    wrong = list(outputs)
    wrong[faulty_set] = FAULTS[fault](outputs[faulty_set], QPARAMS.scale)
    assert verdict(bundle_of(rule, outputs), wrong) is Verdict.MISMATCH


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "kind", ["no sets", "no outputs", "a set short", "one too many", "cut off"]
)
def test_missing_and_extra_outputs_fail(rule, kind):
    outputs = random_outputs(rule, (1, 2, 4, 4), 0)
    right = as_outputs(outputs)
    wrong = {
        "no sets": [],
        "no outputs": [() for _ in right],
        "a set short": right[:-1],
        "one too many": [output * 2 for output in right],
        "cut off": [(Value(value.spec, value.data[:-4]),) for (value,) in right],
    }[kind]
    assert judge(bundle_of(rule, outputs), wrong).verdict is Verdict.MISMATCH


@pytest.mark.parametrize("rule", STEP_RULES)
@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("sets", [1, 3])
def test_an_offset_of_one_step_fails_however_small_the_output(rule, size, sets):
    outputs = [on_grid(np.arange(size) + 40 + number) for number in range(sets)]
    wrong = [on_grid(np.arange(size) + 41 + number) for number in range(sets)]
    assert verdict(bundle_of(rule, outputs), wrong) is Verdict.MISMATCH


@pytest.mark.parametrize("rule", STEP_RULES)
@settings(max_examples=15)
@given(seeds)
def test_scattered_rounding_passes_and_one_step_beyond_the_limit_fails(rule, seed):
    random = np.random.default_rng(seed)
    steps = random.integers(-100, 100, (3, 2000))
    rounding = random.choice([-1, 0, 1], steps.shape, p=[0.004, 0.992, 0.004])
    bundle = bundle_of(rule, list(on_grid(steps)))
    assert verdict(bundle, on_grid(steps + rounding)) is Verdict.PASS
    rounding[1, 7] = RULES[rule].max_steps + 1
    assert verdict(bundle, on_grid(steps + rounding)) is Verdict.MISMATCH


def test_many_differences_fail_even_if_they_cancel():
    steps = np.arange(-100, 100)
    wrong = on_grid(steps + np.tile([1, -1], 100))
    judgement = judge(bundle_of("quantized", [on_grid(steps)]), as_outputs([wrong]))
    assert "100.0% of the elements differ" in judgement.message


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (np.array([30], np.int32), np.array([31], np.int32)),
        (np.array([2**62], np.int64), np.array([2**62 + 1], np.int64)),
        (np.array([True, False]), np.array([True, True])),
        (np.array(5, np.uint16), np.array(4, np.uint16)),
    ],
)
def test_integers_and_booleans_are_exact(right, wrong):
    assert verdict(bundle_of("exact", [right]), [right]) is Verdict.PASS
    assert verdict(bundle_of("exact", [right]), [wrong]) is Verdict.MISMATCH


def test_there_is_no_absolute_tolerance():
    softmax = np.full((1, 1000), 1e-3, np.float32)
    assert verdict(bundle_of("float", [softmax]), [softmax * 0]) is Verdict.MISMATCH
    tiny = softmax * np.float32(1e-25)
    assert verdict(bundle_of("float", [tiny]), [tiny * np.float32(1.001)]) is Verdict.MISMATCH


@pytest.mark.parametrize("fault", ["zeros", "3% gain", "swapped channels", "a shift"])
def test_bounds_too_wide_to_mean_anything_still_let_no_gross_fault_through(fault):
    outputs = random_outputs("float", (1, 4, 8, 8), 0)
    wrong = [FAULTS[fault](output, QPARAMS.scale) for output in outputs]
    assert verdict(bundle_of("float", outputs, bound=1e6), wrong) is Verdict.MISMATCH


def test_nan_and_infinity_must_be_where_the_reference_has_them():
    right = np.array([1, np.nan, np.inf, -np.inf], np.float32)
    bundle = bundle_of("float", [right])
    assert verdict(bundle, [right]) is Verdict.PASS
    for place, value in [(1, 0), (1, np.inf), (2, -np.inf), (2, np.nan), (3, -3e38)]:
        wrong = right.copy()
        wrong[place] = value
        assert verdict(bundle, [wrong]) is Verdict.MISMATCH


def test_the_order_in_memory_changes_no_value():
    (output,) = random_outputs("float", (1, 3, 4, 5), 0, sets=1)
    bundle, channels_last = bundle_of("float", [output]), Value.of(output, (0, 2, 3, 1))
    assert judge(bundle, [(channels_last,)]).verdict is Verdict.PASS
    mislabelled = Value(channels_last.spec, output.tobytes())
    assert judge(bundle, [(mislabelled,)]).verdict is Verdict.MISMATCH


@pytest.mark.parametrize("rule", RULES)
def test_a_reference_of_zeros_is_an_invalid_case(rule):
    zeros = [np.zeros((1, 4), np.float32)] * 3
    assert verdict(bundle_of(rule, zeros), zeros) is Verdict.INVALID_CASE


def test_a_reference_that_the_rule_cannot_tell_from_zeros_is_an_invalid_case():
    faint = [on_grid(np.eye(1, 1000))]
    assert verdict(bundle_of("quantized", faint), faint) is Verdict.INVALID_CASE


def test_the_first_broken_link_is_named():
    right = random_outputs("quantized", (1, 4, 8, 8), 0)
    wrong = [np.roll(output, 1, axis=1) for output in right]

    def link(outputs, **references):
        return judge(bundle_of("quantized", outputs, **references), as_outputs(wrong)).link

    assert link(right, graph=right) is Link.DEVICE
    assert link(wrong, graph=right) is Link.TOSA_GRAPH
    assert link(wrong, graph=wrong, float_model=right) is Link.QUANTIZED_GRAPH


def test_a_later_link_is_named_only_for_a_fault_of_its_own():
    right = random_outputs("quantized", (1, 4, 8, 8), 0)
    tosa, device = ([np.roll(output, by, axis=1) for output in right] for by in (1, 2))
    bundle = bundle_of("quantized", tosa, graph=right)
    assert judge(bundle, as_outputs(tosa)).message.endswith("First broken link: TOSA graph")
    assert judge(bundle, as_outputs(device)).message.endswith("TOSA graph\nBroken too: device")


def test_one_step_from_the_tosa_graph_fails_where_the_quantized_graph_would_allow_it():
    steps = np.arange(-100, 100)
    right, wrong = [on_grid(steps)], [on_grid(steps + (steps == 3))]
    assert verdict(bundle_of("quantized", right), wrong) is Verdict.PASS
    assert verdict(bundle_of("quantized", right, graph=right), wrong) is Verdict.MISMATCH


def test_a_mismatch_says_what_differed_and_where():
    steps = np.full((1, 4, 8, 8), 10)
    wrong = steps.copy()
    wrong[0, 2, 0, :] = 15
    wrong[0, 2, 0, 5] = 30
    message = judge(bundle_of("quantized", [on_grid(steps)]), as_outputs([on_grid(wrong)])).message
    assert "off by up to 20 steps" in message
    assert "8 of 256 elements, within [:, 2, 0, :]" in message
    assert "at [0, 2, 0, 5]: got 23, expected 3" in message
    assert message.endswith("First broken link: device")
