"""torchao's tensor subclasses, and the reference for weights in groups of 4-bit values."""

import contextlib
import dataclasses

import pytest
import torch
from torch import nn

from harness import Tester, VerdictError, check
from harness.finding.attempts import Model
from harness.finding.graph_form.capture import capture
from harness.finding.graph_form.source import build
from harness.lowering.fingerprint import OpaqueError, digest
from harness.lowering.toolchain_state import importing_toolchain
from tests.modules import randn, seeded

with importing_toolchain():
    from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
        XNNPACKQuantizer,
        get_symmetric_quantization_config,
    )
    from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
    from torchao.quantization.pt2e import PerChannelMinMaxObserver


def packed(group=32):
    module = seeded(lambda: nn.Sequential(nn.Linear(64, 32)))
    quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(group)))
    return module


def swap_nibbles(values, scales):
    values.copy_(values.reshape(-1, 2).flip(1).reshape(values.shape))


def raise_one_scale(values, scales):
    # About two of bfloat16's steps. Eager PyTorch is itself 0.2% from the sound program.
    scales[7, 1] *= 1.01


class Plant(ExportedProgramPassBase):
    def __init__(self, fault):
        self.fault = fault

    def call(self, program):
        values, scales, _ = (t.data for name, t in program.state_dict.items() if "weight" in name)
        self.fault(values, scales)
        return ExportedProgramPassResult(program, True)


# The second target has a quantizer of its own, which must leave these layers alone.
@pytest.mark.parametrize("target", ["xnnpack", "xnnpack_dynamic"])
def test_the_reference_keeps_group_scales_in_bfloat16_as_xnnpack_does(target):
    result = check(packed(), (randn(3, 64),), target)
    assert result.verdict == "pass", result.message
    assert list(result.operators) == ["linear"]
    assert result.errors["device vs quantized graph"][0]["max_abs"] < 1e-6
    assert 1e-4 < result.errors["quantized graph vs float model"][0]["noise"] < 1e-2


@pytest.mark.parametrize("fault", [swap_nibbles, raise_one_scale])
def test_a_fault_in_the_packed_weights_fails(fault):
    tester = Tester(packed(), (randn(3, 64),), "xnnpack", layers=False)
    tester.export().to_edge().run_passes([Plant(fault)]).partition().to_executorch()
    with pytest.raises(VerdictError):
        tester.run_method_and_compare_outputs()
    assert (tester.result.verdict, tester.result.link) == ("mismatch", "device")


@pytest.mark.parametrize(
    ("bits", "clipped", "verdict"), [(4, 1, "pass"), (4, 0.2, "mismatch"), (8, 0.35, "mismatch")]
)
def test_only_weights_that_the_quantizer_makes_narrow_may_be_noisier(bits, clipped, verdict):
    class Observer(PerChannelMinMaxObserver):
        def forward(self, weights):
            super().forward(weights * clipped)
            return weights

    limit = 2 ** (bits - 1)
    config = get_symmetric_quantization_config(True, is_dynamic=True)
    weights = {"quant_min": -limit, "quant_max": limit - 1, "observer_or_fake_quant_ctr": Observer}
    config = dataclasses.replace(config, weight=dataclasses.replace(config.weight, **weights))
    module = nn.Linear(512, 32, bias=False)
    module.weight.data = randn(32, 512)
    tester = Tester(module, (randn(4, 512).flip(1),), "xnnpack_dynamic")
    tester.quantize(XNNPACKQuantizer().set_global(config)).export().to_edge().partition()
    with contextlib.suppress(VerdictError):
        tester.to_executorch().run_method_and_compare_outputs()
    assert tester.result.verdict == verdict, tester.result.message
    noise = tester.result.errors["quantized graph vs float model"][0]["noise"]
    assert (noise > 0.1, noise > 0.35) == (True, (bits, verdict) == (4, "mismatch"))


def test_the_commands_take_a_tensor_subclass_apart():
    module, inputs = packed(), (randn(3, 64),)
    rebuilt = build(capture(Model(module, inputs)))
    assert torch.equal(rebuilt.module(*rebuilt.inputs), module(*inputs))


def test_the_digest_sees_inside_a_torchao_tensor():
    def exported(module):
        return digest(torch.export.export(module, (randn(3, 64),)))

    assert exported(packed()) == exported(packed())
    digests = {digest(packed()[0].weight), digest(packed(group=64)[0].weight)}
    for part in ("qdata", "scale", "zero_point"):
        weight = packed()[0].weight
        getattr(weight, part)[0, 0] += 1
        digests.add(digest(weight))
    weight = packed()[0].weight
    weight.activation_quantization = None
    assert len({*digests, digest(weight)}) == 6


def test_another_librarys_tensor_subclass_stays_out_of_the_cache():
    class Foreign(torch.Tensor):
        pass

    with pytest.raises(OpaqueError):
        digest(randn(3).as_subclass(Foreign))
