"""The rule float_deep, which holds a deep output to a multiple of PyTorch's own error."""

import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from harness import Tester, VerdictError
from harness.certification.departures import departure
from harness.certification.fingerprint import fingerprint, total_bound, total_pytorch_error
from harness.certification.must_pass import Listed, Terms
from harness.core.errors import UsageError
from harness.graphs.model import Example
from harness.judging.bundle import Bundle
from harness.judging.bundle_files import load_bundle, save_bundle
from harness.judging.judge import judge
from harness.judging.rules import FLOAT_DEEP
from harness.lowering.toolchain_state import importing_toolchain
from harness.references import slicing
from harness.references.float_bounds import FloatBounds
from harness.references.references import References
from harness.references.traced import Arithmetic
from tests.bundles import PROVENANCE, as_outputs, bundle_of, random_outputs
from tests.modules import Call, randn, seeded

with importing_toolchain():
    from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult

LIMIT = FLOAT_DEEP.max_times_pytorch_error


def network(layers=4):
    blocks = [(nn.Linear(128, 128), nn.Tanh()) for _ in range(layers)]
    for linear, _ in blocks:
        nn.init.kaiming_normal_(linear.weight)
    return nn.Sequential(*(layer for block in blocks for layer in block))


def bundle_for(module, x, arithmetic=Arithmetic()):  # noqa: B008
    """Work out the references without lowering anything."""
    exported = torch.export.export(module, (x,))
    references = References(module, None, exported, lambda: exported, None, arithmetic)
    return Bundle(
        b"", (references.input_set(Example("x", (x,), True)),), references.rules, PROVENANCE
    )


def verdict(bundle, output):
    return judge(bundle, as_outputs([output.detach().float().numpy()])).verdict


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(0, 2), st.floats(-20, 20))
def test_the_limit_is_a_multiple_of_pytorchs_error_in_each_input_set(seed, size, faulty, exponent):
    right = [x * np.float32(10**exponent) for x in random_outputs("float_deep", (size,), seed)]
    bundle = bundle_of("float_deep", right, bound=1, pytorch_error=1e-5)
    signs = np.random.default_rng(seed).choice([-1, 1], size)
    for multiple, expected in [(0.9 * LIMIT, "pass"), (1.1 * LIMIT, "mismatch")]:
        outputs = list(right)
        outputs[faulty] = (right[faulty] * (1 + 1e-5 * multiple * signs)).astype(np.float32)
        judgement = judge(bundle, as_outputs(outputs))
        assert judgement.verdict == expected
        figure = judgement.errors["device vs float model"][0]["times_pytorch_error"]
        assert figure == pytest.approx(multiple, rel=0.02)
    assert f"input set {faulty} " in judgement.message


def test_a_bundle_that_lacks_pytorchs_error_is_refused(tmp_path):
    save_bundle(bundle_of("float", random_outputs("float", (4,), 0)), tmp_path)
    manifest = tmp_path / "bundle.json"
    manifest.write_text(manifest.read_text().replace('"float"', '"float_deep"'))
    with pytest.raises(UsageError, match="needs the reference 'pytorch_error'"):
        load_bundle(tmp_path)


def test_verify_refuses_a_bundle_that_overstates_pytorchs_error_or_drops_the_limit():
    right = random_outputs("float_deep", (64,), 0)
    honest = bundle_of("float_deep", right)
    totals = total_bound(honest.sets), total_pytorch_error(honest.sets)
    terms = Terms([("float_deep", None)], False, None, totals[0], False, totals[1])
    listed = Listed("id", "suite", "case", fingerprint(honest.sets), terms, False, None)
    assert departure(listed, honest) is None
    assert "own error" in departure(listed, bundle_of("float_deep", right, pytorch_error=1e-6))
    assert "has 'float'" in departure(listed, bundle_of("float", right))


class ShortWeights(ExportedProgramPassBase):
    def call(self, program):
        weight = program.state_dict["2.weight"]
        weight.data = ((weight.data.view(torch.int32) + 0x80) & ~0xFF).view(torch.float32)
        return ExportedProgramPassResult(program, True)


def test_one_layers_weights_with_8_bits_lost_fail_though_the_bounds_admit_them(tmp_path):
    module, inputs = seeded(lambda: network(8)), (randn(4, 128),)
    sound = Tester(module, inputs, "xnnpack").export().to_edge().partition().to_executorch()
    assert list(sound.run_method_and_compare_outputs().result.rules) == ["float_deep"]

    tester = Tester(module, inputs, "xnnpack").export().to_edge().run_passes([ShortWeights()])
    with pytest.raises(VerdictError, match="times PyTorch's own"):
        tester.partition().to_executorch().run_method_and_compare_outputs()
    assert tester.result.errors["device vs float model"][0]["max_share_of_bound"] < 1
    assert tester.result.first_departure == "2"

    sound.save(tmp_path)
    bundle = load_bundle(tmp_path)
    right = [input_set.expected[0].array for input_set in bundle.sets]
    assert judge(bundle, as_outputs(right)).verdict == "pass"
    assert judge(bundle, as_outputs([x * np.float32(1.0001) for x in right])).verdict == "mismatch"


class Gain(ExportedProgramPassBase):
    def call(self, program):
        scales = [name for name in program.state_dict if "scale" in name]
        program.state_dict[scales[2]] = program.state_dict[scales[2]] * 1.005
        return ExportedProgramPassResult(program, True)


def test_a_deep_dynamic_network_is_judged_by_layer_where_a_small_gain_shows():
    tester = Tester(seeded(network), (randn(4, 128),), "xnnpack_dynamic")
    tester.quantize().export().to_edge().run_passes([Gain()]).partition().to_executorch()
    with pytest.raises(VerdictError):
        tester.run_method_and_compare_outputs()
    assert (tester.result.verdict, tester.result.first_departure) == ("mismatch", "4")
    assert [layer.module for layer in tester.result.layers if not layer.passed] == ["4"]


class Offset(ExportedProgramPassBase):
    def call(self, program):
        name = next(name for name in program.state_dict if name.endswith("2.bias"))
        program.state_dict[name] = nn.Parameter(program.state_dict[name] + 1e-4)
        return ExportedProgramPassResult(program, True)


def test_a_deep_float_network_with_one_dynamic_layer_is_judged_by_layer_too():
    norms = (layer for _ in range(4) for layer in (nn.LayerNorm(128), nn.Tanh()))
    module = seeded(lambda: nn.Sequential(*norms, nn.Linear(128, 16)))
    tester = Tester(module, (randn(4, 128),), "xnnpack_dynamic", on_cpu="any")
    tester.quantize().export().to_edge().run_passes([Offset()]).partition().to_executorch()
    with pytest.raises(VerdictError):
        tester.run_method_and_compare_outputs()
    assert (tester.result.verdict, tester.result.first_departure) == ("mismatch", "2")


def test_a_device_that_computes_in_half_is_held_to_pytorchs_error_in_half():
    module, x = seeded(network), randn(4, 128)
    in_half = bundle_for(module, x, Arithmetic(computes_in_half=True))
    halved = copy.deepcopy(module).half()
    assert verdict(in_half, halved(x.half())) == "pass"
    assert verdict(bundle_for(module, x), halved(x.half())) == "mismatch"
    halved[2].weight.data = (halved[2].weight * 64).to(torch.float8_e4m3fn).half() / 64
    assert verdict(in_half, halved(x.half())) == "mismatch"


def test_a_long_sum_may_be_taken_in_order():
    module, x = Call(lambda x: ((x * x + 1) * 3 + 2).sum(-1)), randn(4, 100_000)
    bundle = bundle_for(module, x)
    in_order = np.add.accumulate(((x * x + 1) * 3 + 2).numpy(), axis=-1)[:, -1]
    assert bundle.rules[0].name == "float_deep"
    assert verdict(bundle, torch.tensor(in_order)) == "pass"
    assert verdict(bundle, module(x) * 1.0002) == "mismatch"


@pytest.mark.parametrize(
    ("dtype", "from_exponentials", "expected"),
    [
        (torch.float32, True, "pass"),
        (torch.float32, False, "mismatch"),
        (torch.float16, True, "mismatch"),
    ],
)
def test_tanh_may_lose_digits_near_zero_only_where_the_back_end_says_so(
    dtype, from_exponentials, expected
):
    x = torch.linspace(-0.001, 0.001, 200).to(dtype)
    bundle = bundle_for(nn.Tanh(), x, Arithmetic(tanh_from_exponentials=from_exponentials))
    quotient = (1 - (-2 * x).exp()) / (1 + (-2 * x).exp())
    assert judge(bundle, as_outputs([quotient.numpy()])).verdict == expected


def test_bounds_are_the_same_in_slices_as_whole(monkeypatch):
    linear = seeded(lambda: nn.Linear(24, 50))
    module = nn.Sequential(Call(lambda x: x.exp() * x[:1] + x[:, :1]), linear, nn.GELU())
    x = randn(7, 24)
    bounds = FloatBounds(torch.export.export(module, (x,)), Arithmetic())
    (whole,) = bounds.evaluate((x,))
    monkeypatch.setattr(slicing, "_ELEMENTS_IN_A_SLICE", 40)
    (sliced,) = bounds.evaluate((x,))
    torch.testing.assert_close(sliced.wide, whole.wide, rtol=1e-12, atol=1e-14)
    torch.testing.assert_close(sliced.error, whole.error, rtol=1e-6, atol=0)


def windowed(seed):
    """Return a convolution or an average pool of random geometry, with an input."""
    pick = random.Random(seed).choice
    kernel, stride = (pick([1, 2, 3, 5]), pick([1, 3])), (pick([1, 2, 3]), pick([1, 4]))
    x = randn(*pick([(1, 2, 37, 7), (1, 2, 11, 40), (23, 2, 9, 5)]))
    if seed % 2:
        padding = (pick([0, kernel[0] // 2]), kernel[1] // 2)
        return nn.AvgPool2d(kernel, stride, padding, pick([True, False]), pick([True, False])), x
    return nn.Conv2d(2, 4, kernel, stride, pick([0, 1, 7]), pick([1, 2]), pick([1, 2])), x


@pytest.mark.parametrize("seed", range(14))
def test_a_window_has_the_same_bound_at_a_cut(monkeypatch, seed):
    module, x = windowed(seed)
    # Random nudges fall otherwise in slices, and never reach beyond the two even ones here.
    bounds = FloatBounds(torch.export.export(module, (x,)), Arithmetic())
    (whole,) = bounds.evaluate((x,))
    monkeypatch.setattr(slicing, "_ELEMENTS_IN_A_SLICE", 40)
    (sliced,) = bounds.evaluate((x,))
    torch.testing.assert_close(sliced.wide, whole.wide, rtol=1e-12, atol=1e-14)
    torch.testing.assert_close(sliced.error, whole.error, rtol=1e-6, atol=0)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_softmax_is_not_sliced_along_its_own_axis(monkeypatch, axis):
    x = randn(30, 4, 25)
    bounds = FloatBounds(torch.export.export(nn.Softmax(axis), (x,)), Arithmetic())
    (whole,) = bounds.evaluate((x,))
    monkeypatch.setattr(slicing, "_ELEMENTS_IN_A_SLICE", 400)
    (sliced,) = bounds.evaluate((x,))
    torch.testing.assert_close(sliced.wide, whole.wide, rtol=1e-12, atol=0)
    # Its random nudges fall otherwise in slices.
    assert (sliced.error / whole.error).mean() == pytest.approx(1, abs=0.02)


def test_a_softmax_passes_on_the_error_of_two_logits_that_dominate_a_row():
    program = torch.export.export(Call(lambda x: (x * 3).softmax(-1)), (torch.zeros(512, 2),))
    (traced,) = FloatBounds(program, Arithmetic()).evaluate((torch.full((512, 2), 300.0),))
    # One ulp of a logit moves each share by a quarter of it, in every row alike.
    assert traced.error.min() > np.spacing(np.float32(900)) / 4
