"""Linear layers whose weights are stored as integers, mostly in 4 bits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from harness import Case, Input, suite
from harness.lowering.toolchain_state import importing_toolchain
from harness.testing.chain import Chain


def grouped(
    name: str, make: Callable[[], nn.Module], given: Input, group: int, **options: Any
) -> Case:
    """Make a case whose activations are quantized to int8 at run time, as a language model's are.

    `options` are those of `Case`, and `mapping`, the name of one of torchao's mapping types.
    """
    mapping = options.pop("mapping", "SYMMETRIC")

    def module() -> nn.Module:
        from torchao import quantization

        model = nn.Sequential(make())
        # The last bit of the usual initial values varies with the processor, and each group's
        # extreme lands on a tie.
        for parameter in model.parameters():
            parameter.data = (torch.rand(parameter.shape) - 0.5) / 4
        model = model.to(given.dtype)
        config = quantization.Int8DynamicActivationIntxWeightConfig(
            weight_dtype=torch.int4,  # type: ignore[attr-defined]
            weight_granularity=quantization.PerGroup(group),
            weight_mapping_type=quantization.MappingType[mapping],
        )
        quantization.quantize_(model, config)
        return model

    return Case(name, module, [given], **options)


def linear(inputs: int = 128, outputs: int = 19, bias: bool = True) -> Callable[[], nn.Module]:
    """Return a builder of one layer. No kernel's tile divides 19 outputs."""
    return lambda: nn.Linear(inputs, outputs, bias)


def perceptron() -> nn.Module:
    """Build two layers, with an activation that XNNPACK fuses into the first."""
    return nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 19))


def int8_weights() -> nn.Module:
    """Build a layer with torchao's other common subclass, whose activations stay in float."""
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = nn.Sequential(linear()())
    quantize_(model, Int8WeightOnlyConfig())
    return model


def quantize_by_channel(chain: Chain) -> None:
    """Take the stages with XNNPACK's quantizer, set to 4-bit weights with a scale for each row."""
    with importing_toolchain():
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

    config = xnnpack_quantizer.get_symmetric_quantization_config(
        is_per_channel=True, is_dynamic=True, weight_qmin=-8, weight_qmax=7
    )
    chain.quantize(xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    chain.export().to_edge().partition()


ROWS = Input((5, 128))

test_4bit_linear = suite(
    [
        grouped("groups_of_32", linear(), ROWS, 32),
        grouped("one_group_a_row", linear(bias=False), Input((2, 3, 128)), 128),
        grouped("groups_of_64_one_token", linear(), Input((1, 1, 128)), 64, tier="full"),
        grouped("long_rows", linear(2048), Input((3, 2048), low=0, high=6), 256, tier="full"),
        grouped("float16", linear(), Input((5, 128), dtype=torch.float16), 32, tier="full"),
        grouped("perceptron", perceptron, ROWS, 32, tier="full"),
        grouped("zero_points", linear(), ROWS, 32, mapping="ASYMMETRIC", tier="full"),
        Case(
            "int8_weights_only", int8_weights, [ROWS], tier="full", on_cpu=["aten", "dim_order_ops"]
        ),
    ],
    targets=["xnnpack"],
)

test_4bit_channels = suite(
    [
        Case(name, linear(width), [Input((5, width))], tier="full", stages=quantize_by_channel)
        for name, width in (("even_width", 64), ("odd_width", 63))
    ],
    targets=["xnnpack_dynamic"],
)
