"""Sound programs that a careless rule or reference would accuse, and faults that must show."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from harness import Tester, check
from harness.core.settings import Settings
from harness.core.values import Value
from harness.core.verdicts import Failure, Verdict
from harness.finding.attempts import TargetSetup
from harness.finding.diagnosing.usage_causes import attempt_usage
from harness.interfaces.registry import load_target, pick_devices
from harness.judging.bundle_files import load_bundle
from harness.judging.judge import judge
from harness.operators import operator_case
from harness.references.float_bounds import FloatBounds
from harness.references.traced import Arithmetic
from harness.running.engine import run_bundle
from harness.running.probes import Prober
from tests.bundles import QPARAMS, as_outputs, bundle_of, on_grid
from tests.modules import Call, randn, seeded
from tests.support import ROOT


def verdict(rule, unrounded, errors):
    """Each argument has a row for each input set, in steps."""
    steps = np.rint(unrounded)
    floats = list((unrounded * QPARAMS.scale).astype(np.float32))
    bundle = bundle_of(rule, list(on_grid(steps)), float_model=floats)
    return judge(bundle, as_outputs(on_grid(steps + errors))).verdict


@pytest.mark.parametrize("rule", ["quantized", "quantized_ties", "quantized_chain"])
@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_one_rounding_counts_once_however_often_it_is_repeated(rule, seed):
    unrounded = np.random.default_rng(seed).uniform(-100, 100, (3, 2000))
    errors = np.zeros(unrounded.shape)
    errors[2, :1000] = 1
    assert verdict(rule, unrounded, errors) == "mismatch"
    unrounded[2, :1000] = 90.499
    assert verdict(rule, unrounded, errors) == "pass"
    assert verdict(rule, unrounded, errors * 4) == "mismatch"


@pytest.mark.parametrize(("low", "high", "wrong"), [(0, 100, 0), (-100, 60, 60), (-60, 100, -60)])
def test_a_clamp_that_is_a_step_off_counts_for_every_element(low, high, wrong):
    unrounded = np.random.default_rng(0).uniform(-100, 100, (3, 2000)).clip(low, high)
    assert verdict("quantized", unrounded, unrounded == wrong) == "mismatch"


def test_a_module_that_came_quantized_has_repeats_only_where_its_inputs_do():
    steps = np.tile([10, 20, 30, 40], 500)
    bundle = bundle_of("quantized", [on_grid(steps)])
    wrong = as_outputs([on_grid(steps + (steps == 20))])
    assert judge(bundle, wrong).verdict == "pass"
    varied = dataclasses.replace(bundle.sets[0], inputs=(Value.of(np.arange(2000.0)),))
    assert judge(dataclasses.replace(bundle, sets=(varied,)), wrong).verdict == "mismatch"


def test_a_repeated_float_counts_once_towards_the_mean_error():
    right = np.random.default_rng(0).uniform(1, 2, 1000).astype(np.float32)
    for expected in ("mismatch", "pass"):
        wrong = right * np.where(np.arange(1000) < 800, 1.0009, 1).astype(np.float32)
        bundle = bundle_of("float", [right], bound=1e-3)
        assert judge(bundle, as_outputs([wrong])).verdict == expected
        right[:800] = 1.5


def test_a_near_tie_that_the_extremes_repeat_passes():
    module, image = seeded(lambda: (nn.Conv2d(2, 12, 1), torch.randn(1, 2, 32, 32)), 20)
    result = check(module, (image,), "xnnpack_int8")
    assert result.verdict == "pass", result.message


class LosesItsDevice(Prober):
    def probe(self, *arguments):
        raise Failure(Verdict.INFRA_ERROR, "The device is gone")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.Conv2d(4, 16, 1), nn.AvgPool2d(2)),
        lambda: nn.AvgPool2d(2, divisor_override=5),
    ],
)
def test_the_layers_decide_on_a_chain_whose_ties_all_round_one_way(make, tmp_path):
    tester = Tester(seeded(make), (randn(1, 4, 64, 64),), "tosa_int")
    tester.quantize().export().to_edge().partition().to_executorch().save(tmp_path)
    result = tester.run_method_and_compare_outputs().result
    assert abs(result.errors["TOSA graph vs quantized graph"][0]["mean_steps"]) > 0.1
    assert [layer.passed for layer in result.layers] == [True, True]
    bundle = load_bundle(tmp_path)
    devices = pick_devices(load_target("tosa_int", None), ())
    (replayed,) = run_bundle(bundle, devices, 120)
    assert replayed.verdict == "pass"
    outputs = replayed.evidence.output_sets
    assert judge(dataclasses.replace(bundle, probes=None), outputs).verdict == "inconclusive"
    (unprobed,) = run_bundle(bundle, devices, 120, LosesItsDevice())
    assert (unprobed.verdict, list(unprobed.earlier)) == ("inconclusive", [])


def test_a_half_precision_operator_may_be_computed_in_half_precision(tmp_path):
    tester = Tester(nn.Hardswish(), (torch.linspace(-4, 4, 2000).half(),), "xnnpack")
    tester.export().to_edge().partition().to_executorch().run_method_and_compare_outputs()
    tester.save(tmp_path)
    bundle = load_bundle(tmp_path)
    wrong = [input_set.expected[0].array * np.float16(1.01) for input_set in bundle.sets]
    assert judge(bundle, as_outputs(wrong)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("module", "dtype", "target"),
    [
        (nn.Softmax(-1), torch.float16, "xnnpack"),
        (nn.Sigmoid(), torch.float16, "xnnpack"),
        (nn.UpsamplingBilinear2d((23, 37)), torch.float16, "tosa_fp"),
        (nn.UpsamplingBilinear2d((23, 37)), torch.float32, "xnnpack"),
    ],
)
def test_the_roundings_inside_an_operator_are_bounded(module, dtype, target, tmp_path):
    tester = Tester(module, ((randn(1, 4, 16, 16) * 4).to(dtype),), target)
    tester.export().to_edge().partition().to_executorch().run_method_and_compare_outputs()
    tester.save(tmp_path)
    bundle = load_bundle(tmp_path)
    right = [input_set.expected[0].array for input_set in bundle.sets]
    gain = 1.02 if dtype is torch.float16 else 1.0001
    assert judge(bundle, as_outputs([array * gain for array in right])).verdict == "mismatch"


def uneven(*shape):
    """The first row, and so the first image, holds an outlier."""
    values = randn(*shape)
    values.view(-1)[3] = 60
    return values


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(64, 32), (2, 8, 64)),
        (lambda: nn.Conv2d(4, 8, 3), (3, 4, 8, 8)),
        (lambda: nn.Conv2d(4, 8, 1), (3, 4, 8, 8)),
        (lambda: nn.Conv2d(4, 8, 1, stride=2), (3, 4, 8, 8)),
    ],
)
def test_the_dynamic_reference_takes_xnnpacks_scales(make, shape):
    result = check(seeded(make), (uneven(*shape),), "xnnpack_dynamic")
    assert result.verdict == "pass", result.message
    assert result.errors["device vs quantized graph"][0]["max_abs"] < 1e-4


class TwoLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(4, 8, 3), nn.Linear(16, 8)

    def forward(self, image, rows):
        return self.convolution(image), self.linear(rows)


def test_a_dynamic_step_that_stays_on_the_cpu_keeps_the_graphs_one_scale():
    from executorch.backends.xnnpack.partition.config.gemm_configs import LinearConfig
    from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    module = seeded(TwoLayers)
    inputs = uneven(3, 4, 8, 8), uneven(4, 16)
    on_cpu = ["convolution", "quantized_decomposed"]
    tester = Tester(module, inputs, "xnnpack_dynamic", on_cpu=on_cpu).quantize().export().to_edge()
    tester.partition(XnnpackPartitioner([LinearConfig], ConfigPrecisionType.DYNAMIC_QUANT))
    result = tester.to_executorch().run_method_and_compare_outputs().result
    assert any("choose_qparams" in name for name in result.left_on_cpu)
    assert all(output["max_abs"] < 1e-4 for output in result.errors["device vs quantized graph"])


def test_a_stored_bundle_with_one_dynamic_scale_for_the_tensor_is_still_judged():
    bundle = load_bundle(ROOT / "tests/formats/v1-more/dynamic-bundle")
    (outcome,) = run_bundle(bundle, pick_devices(load_target("xnnpack_dynamic", None), ()), 120)
    assert outcome.verdict == "pass", outcome.message
    wrong = [input_set.expected[0].array * np.float32(1.03) for input_set in bundle.sets]
    assert judge(bundle, as_outputs(wrong)).verdict == "mismatch"


def test_tanh_near_zero_may_be_computed_from_exponentials():
    assert check(nn.Tanh(), torch.linspace(-0.01, 0.01, 200), "tosa_fp")


@pytest.mark.parametrize("name", ["softmax", "sum", "mean", "var", "cumsum"])
def test_a_long_sum_of_repeated_values_may_be_added_in_order(name):
    # The set `extremes` holds two values.
    result = check(Call(lambda x: getattr(torch, name)(x, -1)), (randn(8, 30_000),))
    assert result.verdict == "pass"


def test_a_long_sum_that_loses_one_term_is_beyond_its_bound():
    x = randn(8, 30_000).sign() * 0.7
    exported = torch.export.export(Call(lambda x: x.sum(-1)), (x,))
    (traced,) = FloatBounds(exported, Arithmetic()).evaluate((x,))
    assert (traced.error < 0.7 / 4).all()


@pytest.mark.parametrize(
    "name",
    [
        "choose_qparams",
        "embedding_4bit",
        "fft_rfft",
        "grid_sampler_2d-bfloat16-signs",
        "upsample_bicubic2d_aa-fraction",
        "upsample_bilinear2d-infinities",
    ],
)
def test_an_operator_with_roundings_of_its_own_kind_passes(name):
    assert attempt_usage(operator_case(name).usage, TargetSetup("cpu", Settings())).result
