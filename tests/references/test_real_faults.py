"""Plants the same faults against the rules and bounds that real modules are given."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

from harness import Tester, check
from harness.core.values import Value
from harness.core.verdicts import Verdict
from harness.interfaces.registry import load_target, pick_devices
from harness.judging.bundle_files import load_bundle
from harness.judging.judge import judge
from harness.running.execution import execute
from tests.faults import FAULTS
from tests.modules import Call, depthwise, randn, seeded
from tests.support import ON_1_5


def convolution(dtype):
    module, (image,) = depthwise()
    return module.to(dtype), (image.to(dtype),)


def stack(layers):
    blocks = [(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU()) for _ in range(layers)]
    for convolution, _ in blocks:
        nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(*(layer for block in blocks for layer in block)), (randn(1, 8, 10, 10),)


def perceptron():
    blocks = [(nn.Linear(64, 64), nn.ReLU()) for _ in range(6)]
    for linear, _ in blocks:
        nn.init.kaiming_normal_(linear.weight)
    return nn.Sequential(*(layer for block in blocks for layer in block)), (randn(1, 16, 64),)


SUBJECTS = {
    "float32": ("cpu", "float", functools.partial(convolution, torch.float32)),
    "float16": ("cpu", "float", functools.partial(convolution, torch.float16)),
    "bfloat16": ("cpu", "float", functools.partial(convolution, torch.bfloat16)),
    "deep float": ("xnnpack", "float_deep", functools.partial(stack, 12)),
    "softmax": ("cpu", "float", lambda: (nn.Softmax(-1), (randn(1, 2, 1000),))),
    "layer norm": ("cpu", "float", lambda: (nn.LayerNorm(64), (randn(1, 4, 64) + 5,))),
    "movement": ("cpu", "exact", lambda: (Call(lambda x: x.flip(2)[:, 1:]), (randn(1, 4, 6),))),
    "dynamic": ("xnnpack_dynamic", "float", lambda: (nn.Linear(64, 32), (randn(1, 8, 64),))),
    "deep dynamic": ("xnnpack_dynamic", "float", perceptron),
    "int8": ("tosa_int", "quantized", depthwise),
    "pooling": ("tosa_int", "quantized_ties", lambda: (nn.AvgPool2d(2), (randn(1, 4, 16, 16),))),
    "max pool": ("tosa_int", "exact", lambda: (nn.MaxPool2d(2), (randn(1, 4, 16, 16),))),
    "chain": ("tosa_int", "quantized_chain", functools.partial(stack, 3)),
    "deep": ("tosa_int", "quantized_deep", functools.partial(stack, 6)),
    "16-bit": ("u85_a16w8", "quantized_16", depthwise),
}


@pytest.mark.parametrize("name", SUBJECTS)
def test_the_device_passes_and_every_fault_in_its_outputs_fails(name, tmp_path, request):
    if name == "layer norm" and ON_1_5:
        reason = "1.5.1's kernel loses digits of the variance where the mean is large"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    target, rule, make = SUBJECTS[name]
    tester = Tester(*seeded(make), target=target)
    tester.quantize().export().to_edge().partition().to_executorch().save(tmp_path)
    bundle = load_bundle(tmp_path)
    assert [output.name for output in bundle.rules] == [rule]
    outputs = execute(bundle, pick_devices(load_target(target, None), ())[0], 120).output_sets
    judgement = judge(bundle, outputs)
    assert judgement.verdict is Verdict.PASS, judgement.message

    # For floats, a step is that of an 8-bit grid over the outputs' range.
    reach = np.abs(outputs[0][0].array.astype(np.float64)).max()
    step = bundle.rules[0].grid.scale if bundle.rules[0].grid else reach / 128
    for fault, plant in FAULTS.items():
        # bfloat16 has 8 bits itself, and a deep dynamic graph flips many roundings.
        if fault.startswith("a step") and name in ("bfloat16", "deep dynamic"):
            continue
        wrong = [(Value.of(plant(value.array, step)),) for (value,) in outputs]
        # The probes cannot speak for outputs that are not their own, and the noise may hide these.
        is_slight = bundle.rules[0].by_layer and fault.startswith(("a step", "3% gain, quantized"))
        verdicts = {Verdict.MISMATCH, Verdict.INCONCLUSIVE} if is_slight else {Verdict.MISMATCH}
        assert judge(bundle, wrong).verdict in verdicts, fault


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_correctly_rounded_cast_passes(dtype):
    assert check(Call(lambda x: x.to(dtype)), (randn(5000),)).verdict is Verdict.PASS


def test_a_fill_value_that_the_dtype_cannot_hold_passes():
    module = Call(lambda x: nn.functional.pad(x * x, (1, 1), value=0.1))
    assert check(module, (randn(9),)).verdict is Verdict.PASS


def test_float32_computed_in_half_precision_fails(tmp_path):
    Tester(*depthwise()).export().to_edge().to_executorch().save(tmp_path)
    bundle = load_bundle(tmp_path)
    rounded = [
        input_set.expected[0].array.astype(np.float16).astype(np.float32)
        for input_set in bundle.sets
    ]
    assert judge(bundle, [(Value.of(array),) for array in rounded]).verdict is Verdict.MISMATCH
