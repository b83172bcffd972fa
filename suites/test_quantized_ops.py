"""Operators and fusions, at each target's own precision."""

from collections.abc import Callable
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # Defines torch.ops.quantized_decomposed.
from torch import nn
from torch.nn import functional as fn

from harness import Case, Input, suite
from harness.core.verdicts import Failure, Stage, Verdict
from harness.programs.pte import read_methods
from harness.suites.parts import Function, trained_norm
from harness.testing.chain import Chain

quantized = torch.ops.quantized_decomposed

IMAGE = Input((1, 6, 9, 11))
NHWC_IMAGE = Input((1, 6, 9, 11), channels_last=True)
EVEN_IMAGE = Input((1, 4, 8, 12))
ROWS = Input((5, 24))
POSITIVE = Input((5, 24), low=0.5, high=4)
FAINT = Input((5, 24), low=-0.01, high=0.02)
STRONG = Input((5, 24), low=-80, high=100)
# On the scale of STRONG, this still spans 25 steps. FAINT would be all zeros.
TENTH = Input((5, 24), low=-8, high=10)
BYTES = Input((3, 40), dtype=torch.int8, low=-128, high=127)
WORDS = Input((3, 40), dtype=torch.int32, low=-(2**30), high=2**30 - 1)
# With the scale 0.25: ties on both sides of zero, and values beyond either end of int8.
TIES = Input((3, 40), low=-40, high=40, edges=(-0.625, -0.375, -0.125, 0.125, 0.375, 0.625))


def layer(
    name: str, needs: str, make: Callable[[], nn.Module], *inputs: Input, **options: Any
) -> Case:
    """Make a case of the module that `make` builds. `needs` lists features, with spaces between."""
    return Case(name, make, inputs, needs=needs.split(), **options)


def op(name: str, needs: str, function: Callable[..., Any], *inputs: Input, **options: Any) -> Case:
    """Make a case as `layer` does, of a `function` without weights."""
    return layer(name, needs, lambda: Function(function), *inputs, **options)


def full(*arguments: Any, **options: Any) -> Case:
    """Make a case as `op` does, for the full tier only."""
    return op(*arguments, tier="full", **options)


def quantize(x: torch.Tensor, scale: float, zero: int, dtype: torch.dtype = torch.int8) -> Any:
    """Quantize `x` over the whole range of `dtype`."""
    limits = torch.iinfo(dtype)
    return quantized.quantize_per_tensor(x, scale, zero, limits.min, limits.max, dtype)


def dequantize(x: torch.Tensor, scale: float, zero: int) -> Any:
    """Dequantize `x` from the whole range of its dtype."""
    limits = torch.iinfo(x.dtype)
    return quantized.dequantize_per_tensor(x, scale, zero, limits.min, limits.max, x.dtype)


def per_channel(
    operator: Any, x: torch.Tensor, scales: tuple[float, ...] = (0.25, 0.5, 0.03)
) -> Any:
    """Call a per-channel quantize or dequantize `operator` on the three rows of `x`."""
    zeros = torch.tensor([0, -7, 20])
    return operator(x, torch.tensor(scales, dtype=torch.float64), zeros, 0, -128, 127, torch.int8)


def prequantized(
    name: str, needs: str, function: Callable[..., Any], *inputs: Input, **options: Any
) -> Case:
    """Make a case as `op` does, of a `function` that holds its own quantize steps."""
    return op(
        name,
        needs,
        function,
        *inputs,
        stages=lambda chain: chain.export().to_edge().partition(),
        **options,
    )


def requantize_per_channel(x: torch.Tensor) -> Any:
    """Move each row of `x` to another scale."""
    real = per_channel(quantized.dequantize_per_channel, x)
    return per_channel(quantized.quantize_per_channel, real, (0.5, 0.1, 0.07))


def add_integers(x: torch.Tensor, y: torch.Tensor) -> Any:
    """Return the quantized sum of `x` and `y`. Some sums saturate, and half of them are ties."""
    return quantize(dequantize(x, 0.25, 3) + dequantize(y, 0.125, -5), 0.25, 0)


def conv_block(*after: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    """Return a factory for a convolution and the layers `after` it."""
    return lambda: nn.Sequential(nn.Conv2d(6, 8, 3, padding=1), *(make() for make in after))


def batch_norm() -> nn.Module:
    """Build a batch norm for `conv_block`'s output."""
    return trained_norm(nn.BatchNorm2d(8))


def twice(make: Callable[[], nn.Module]) -> Callable[[], nn.Module]:
    """Return a factory for a module that calls one layer twice."""
    return lambda: Function(lambda shared, x: shared(shared(x)), make())


def signed(dtype: torch.dtype) -> tuple[Input, Input]:
    """Describe dividends of both signs, and positive divisors."""
    return Input((60,), dtype=dtype, low=-9, high=9), Input((60,), dtype=dtype, low=1, high=8)


def of_both_signs(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that applies `operator` with the divisor and with its negative."""
    return lambda x, y: (operator(x, y), operator(x, -y))


def keeping_channels_last(chain: Chain) -> None:
    """Require the program to take its input in the layout that it was exported with.

    Inputs are fed in whatever layout a program states, so its outputs cannot show a lost one.
    """
    program = chain.export().to_edge().partition().to_executorch().program
    order = read_methods(program)["forward"].inputs[0].spec.dim_order
    if order != (0, 2, 3, 1):
        message = f"The program takes a channels-last input in the dim order {order}"
        raise Failure(Verdict.LOWERING_ERROR, message, stage=Stage.TO_EXECUTORCH)


QUANTIZE = [
    *(
        prequantized(
            f"quantize_{str(dtype).removeprefix('torch.')}",
            "cpu_kernel",
            lambda x, dtype=dtype: quantize(x, 0.25, 3, dtype),
            TIES,
            # A power of two leaves no doubt about a tie, which must go to the even side.
            rule="exact",
        )
        for dtype in (torch.int8, torch.uint8, torch.int16)
    ),
    prequantized("dequantize", "cpu_kernel", lambda x: dequantize(x, 0.3, -5), BYTES),
    prequantized(
        "requantize", "cpu_kernel", lambda x: quantize(dequantize(x, 0.25, 3), 0.5, -9), BYTES
    ),
    prequantized(
        "quantize_per_channel",
        "cpu_kernel",
        lambda x: per_channel(quantized.quantize_per_channel, x),
        TIES,
    ),
    prequantized(
        "dequantize_per_channel",
        "cpu_kernel",
        lambda x: per_channel(quantized.dequantize_per_channel, x),
        BYTES,
    ),
    prequantized("requantize_per_channel", "cpu_kernel", requantize_per_channel, BYTES),
    prequantized("add_int8_edges", "prequantized add", add_integers, BYTES, BYTES),
]

DIVISIONS: dict[str, Callable[..., Any]] = {
    "remainder": torch.remainder,
    "fmod": torch.fmod,
    "floor_divide": torch.floor_divide,
    "div_trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
}

ARITHMETIC = [
    op("add", "add", torch.add, ROWS, ROWS, tier="smoke", on_variants=True),
    op("add_broadcast", "add", torch.add, Input((2, 1, 7, 1)), Input((3, 1, 5))),
    op("add_unequal_scales", "add", torch.add, STRONG, FAINT),
    op("add_relu", "add relu", lambda x, y: torch.relu(x + y), ROWS, ROWS),
    op("add_alpha", "add add_alpha", lambda x, y: torch.add(x, y, alpha=-2), ROWS, ROWS),
    full("add_itself", "add", lambda x: x + x, ROWS),
    full("add_scalar", "add", lambda x: x + 1.5, ROWS),
    full("add_rank0", "add", torch.add, ROWS, Input(())),
    full("add_nhwc", "add", torch.add, NHWC_IMAGE, NHWC_IMAGE),
    op("add_int32", "add dtype_int32", torch.add, WORDS, WORDS),
    op("add_int8_to_float", "cpu_kernel", torch.add, BYTES, TIES),
    op("sub", "sub", torch.sub, ROWS, ROWS),
    full("sub_unequal_scales", "sub", torch.sub, FAINT, STRONG),
    op("mul_broadcast", "mul", torch.mul, IMAGE, Input((1, 6, 1, 1)), on_variants=True),
    full("mul_unequal_scales", "mul", torch.mul, STRONG, FAINT),
    full("mul_itself", "mul", lambda x: x * x, ROWS),
    op("div", "div", torch.div, ROWS, POSITIVE),
    op("maximum", "maximum", torch.maximum, ROWS, ROWS),
    full("minimum", "minimum", torch.minimum, ROWS, POSITIVE),
    full("abs", "abs", torch.abs, ROWS),
    full("neg", "neg", torch.neg, ROWS),
    *(
        op(
            f"{name}_signs_{str(dtype).removeprefix('torch.')}",
            "cpu_kernel",
            of_both_signs(operator),
            *signed(dtype),
        )
        for name, operator in DIVISIONS.items()
        for dtype in (torch.int32, torch.int64)
    ),
]

PRODUCTS = [
    layer("linear", "linear", lambda: nn.Linear(24, 17), ROWS, on_variants=True),
    layer(
        "linear_pertensor",
        "linear per_tensor_weights",
        lambda: nn.Linear(24, 17, bias=False),
        ROWS,
        per_channel=False,
        tier="full",
    ),
    layer(
        "linear_perchannel_rank3",
        "linear",
        lambda: nn.Linear(33, 9),
        Input((2, 3, 33)),
        per_channel=True,
        tier="full",
    ),
    layer("linear_one_row", "linear", lambda: nn.Linear(64, 40), Input((1, 64)), tier="full"),
    layer(
        "linear_relu",
        "linear relu",
        lambda: nn.Sequential(nn.Linear(24, 17), nn.ReLU()),
        ROWS,
        on_variants=True,
    ),
    layer("linear_twice", "linear", twice(lambda: nn.Linear(8, 8)), Input((2, 8))),
    op("bmm", "bmm", torch.bmm, Input((2, 5, 12)), Input((2, 12, 7))),
    layer(
        "conv1d", "conv1d", lambda: nn.Conv1d(3, 5, 3, padding=1), Input((2, 3, 21)), tier="full"
    ),
    layer(
        "conv1d_same_even",
        "conv1d same_padding",
        lambda: nn.Conv1d(3, 5, 6, padding="same"),
        Input((2, 3, 21)),
    ),
    layer("conv2d", "conv2d", conv_block(), IMAGE, on_variants=True),
    layer("conv2d_nhwc", "conv2d", conv_block(), NHWC_IMAGE, tier="full"),
    layer(
        "conv2d_same_even",
        "conv2d same_padding",
        lambda: nn.Conv2d(6, 4, (2, 4), padding="same"),
        IMAGE,
        tier="full",
    ),
    layer("conv2d_pointwise", "conv2d", lambda: nn.Conv2d(6, 33, 1), IMAGE, tier="full"),
    layer("conv2d_grouped", "conv2d", lambda: nn.Conv2d(6, 8, 3, groups=2), IMAGE),
    layer("conv2d_dilated", "conv2d", lambda: nn.Conv2d(6, 8, 3, padding=2, dilation=2), IMAGE),
    layer(
        "conv2d_unequal_axes",
        "conv2d",
        lambda: nn.Conv2d(6, 4, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2)),
        IMAGE,
    ),
    layer(
        "conv2d_sliced_batch",
        "conv2d",
        lambda: nn.Conv2d(4, 8, 3, stride=3, padding=1),
        Input((2, 4, 9, 9)),
    ),
    layer(
        "conv2d_one_channel_nhwc",
        "conv2d one_channel_groups",
        lambda: nn.Conv2d(1, 3, 3),
        Input((1, 1, 6, 9), channels_last=True),
    ),
    layer(
        "conv2d_one_pixel_nhwc",
        "conv2d",
        lambda: nn.Conv2d(6, 9, 1),
        Input((2, 6, 1, 1), channels_last=True),
        tier="full",
    ),
    layer("conv2d_twice", "conv2d", twice(lambda: nn.Conv2d(6, 6, 3)), IMAGE, tier="full"),
    layer(
        "depthwise_twice",
        "conv2d one_channel_groups",
        twice(lambda: nn.Conv2d(4, 4, (3, 2), groups=4)),
        Input((1, 4, 8, 9)),
    ),
    layer("transposed", "conv_transpose2d", lambda: nn.ConvTranspose2d(6, 4, 2, stride=2), IMAGE),
    layer(
        "transposed_multiplier",
        "conv_transpose2d grouped_transposed",
        lambda: nn.ConvTranspose2d(3, 6, 3, 2, 1, groups=3),
        Input((1, 3, 5, 6)),
        per_channel=True,
    ),
]

FUSIONS = [
    layer("conv_bn", "conv2d batch_norm", conv_block(batch_norm), IMAGE, tier="full"),
    layer("conv_bn_relu", "conv2d batch_norm relu", conv_block(batch_norm, nn.ReLU), IMAGE),
    layer(
        "conv_bn_large_epsilon",
        "conv2d batch_norm",
        conv_block(lambda: trained_norm(nn.BatchNorm2d(8, eps=0.5))),
        IMAGE,
    ),
    layer(
        "conv_relu6",
        "conv2d hardtanh",
        conv_block(nn.ReLU6),
        Input((1, 6, 9, 11), low=-9, high=12),
    ),
    layer("conv_hardswish", "conv2d hardswish", conv_block(nn.Hardswish), IMAGE, tier="full"),
    layer(
        "conv_max_pool",
        "conv2d max_pool2d",
        conv_block(lambda: nn.MaxPool2d(2)),
        IMAGE,
        tier="full",
    ),
    layer(
        "conv_cat",
        "conv2d cat",
        lambda: Function(
            lambda first, second, x: torch.cat([first(x), second(x)], 1),
            nn.Conv2d(6, 3, 1),
            nn.Conv2d(6, 5, 3, padding=1),
        ),
        IMAGE,
    ),
    # The ReLU shares a scale with negative values, so only a clamp keeps its output above zero.
    layer(
        "conv_relu_cat",
        "conv2d relu cat",
        lambda: Function(lambda conv, x: torch.cat([conv(x), x], 1), conv_block(nn.ReLU)()),
        IMAGE,
    ),
    layer(
        "residual",
        "conv2d add",
        lambda: Function(lambda conv, x: x + conv(x), nn.Conv2d(6, 6, 3, padding=1)),
        IMAGE,
    ),
]

POOLS = [
    op("max_pool", "max_pool2d", lambda x: fn.max_pool2d(x, 3, 2, 1), IMAGE),
    op(
        "max_pool_unequal_axes_ceil",
        "max_pool2d",
        lambda x: fn.max_pool2d(x, (2, 3), (2, 3), ceil_mode=True),
        IMAGE,
    ),
    op(
        "avg_pool_unequal_axes",
        "avg_pool2d",
        lambda x: fn.avg_pool2d(x, (2, 3), count_include_pad=False),
        EVEN_IMAGE,
    ),
    full("max_pool_nhwc", "max_pool2d", lambda x: fn.max_pool2d(x, 2), NHWC_IMAGE),
    op(
        "avg_pool", "avg_pool2d", lambda x: fn.avg_pool2d(x, 2, count_include_pad=False), EVEN_IMAGE
    ),
    full(
        "avg_pool_padded",
        "avg_pool2d",
        lambda x: fn.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        IMAGE,
    ),
    op("global_avg_pool", "mean", lambda x: fn.adaptive_avg_pool2d(x, 1), Input((1, 40, 3, 3))),
]

ACTIVATIONS = [
    op("sigmoid", "sigmoid", torch.sigmoid, Input((5, 24), low=-8, high=8), on_variants=True),
    op("tanh", "tanh", torch.tanh, ROWS),
    op("gelu", "gelu", fn.gelu, ROWS),
    op("leaky_relu", "leaky_relu", lambda x: fn.leaky_relu(x, 0.1), ROWS),
    op("exp", "exp", torch.exp, ROWS),
    op("rsqrt", "rsqrt", torch.rsqrt, POSITIVE),
    full("clamp", "clamp", lambda x: x.clamp(-0.7, 1.3), ROWS),
    full("elu", "elu", fn.elu, ROWS),
    op("elu_alpha", "elu", lambda x: fn.elu(x, 0.3), ROWS),
    full("expm1", "expm1", torch.expm1, Input((5, 24), low=-1, high=1.5)),
    full("erf", "erf", torch.erf, ROWS),
    full(
        "hardsigmoid", "hardsigmoid", fn.hardsigmoid, Input((5, 24), low=-4, high=5, edges=(-3, 3))
    ),
    full("hardswish", "hardswish", fn.hardswish, Input((5, 24), low=-4, high=5, edges=(-3, 3))),
    full("log", "log", torch.log, POSITIVE),
    full("reciprocal", "reciprocal", torch.reciprocal, POSITIVE),
    full("silu", "silu", fn.silu, ROWS),
    full("sqrt", "sqrt", torch.sqrt, POSITIVE),
    op("softmax", "softmax", lambda x: x.softmax(-1), Input((12, 10))),
    full("log_softmax", "log_softmax", lambda x: x.log_softmax(-1), Input((12, 10))),
]

NORMS_AND_REDUCTIONS = [
    layer("layer_norm", "layer_norm", lambda: trained_norm(nn.LayerNorm(24)), ROWS),
    layer(
        "layer_norm_large_epsilon",
        "layer_norm",
        lambda: trained_norm(nn.LayerNorm(24, eps=0.5)),
        ROWS,
    ),
    layer("group_norm", "group_norm", lambda: trained_norm(nn.GroupNorm(2, 6)), IMAGE, tier="full"),
    op("sum", "sum", lambda x: x.sum(-1), Input((40, 6))),
    full("mean", "mean", lambda x: x.mean((2, 3), keepdim=True), Input((2, 20, 2, 3))),
    op("amax", "amax", lambda x: x.amax(-1), Input((40, 3))),
]

COMPARISONS = [
    op("greater", "gt", torch.gt, ROWS, ROWS),
    full("greater_or_equal", "ge", torch.ge, ROWS, Input((1, 24))),
    full("equal", "eq", torch.eq, ROWS, ROWS),
    op("where", "where gt", lambda x, y: torch.where(x > y, x, -y), ROWS, ROWS, tier="full"),
]

MOVEMENT = [
    op("cat", "cat", lambda x, y: torch.cat([x, y], 1), IMAGE, Input((1, 3, 9, 11))),
    full("cat_unequal_scales", "cat", lambda x, y: torch.cat([x, y]), STRONG, TENTH),
    full("cat_empty", "cat", lambda x, y, z: torch.cat([x, y, z]), ROWS, Input((0, 24)), ROWS),
    op("slice", "slice", lambda x: x[:, 1:5, :, 2:-1], IMAGE),
    op("slice_from_the_end", "slice", lambda x: x[:, -7:-2], ROWS),
    op("pad", "pad", lambda x: fn.pad(x, (1, 2, 0, 1), value=0.5), IMAGE),
    op(
        "pad_nhwc",
        "pad",
        lambda x: fn.pad(x, (1, 2, 0, 1), value=0.5),
        Input((1, 3, 4, 5), channels_last=True),
    ),
    op("input_stays_nhwc", "cpu_kernel", torch.relu, NHWC_IMAGE, stages=keeping_channels_last),
    op("permute", "permute", lambda x: x.permute(0, 3, 1, 2).contiguous(), IMAGE),
    full("reshape", "reshape", lambda x: x.reshape(2, 1, 60), ROWS),
    op(
        "resize_nearest",
        "upsample_nearest2d",
        lambda x: fn.interpolate(x, scale_factor=2),
        EVEN_IMAGE,
    ),
    op(
        "resize_bilinear",
        "upsample_bilinear2d",
        lambda x: fn.interpolate(x, scale_factor=2, mode="bilinear"),
        EVEN_IMAGE,
    ),
]

test_quantized_ops = suite(
    [
        *QUANTIZE,
        *ARITHMETIC,
        *PRODUCTS,
        *FUSIONS,
        *POOLS,
        *ACTIVATIONS,
        *NORMS_AND_REDUCTIONS,
        *COMPARISONS,
        *MOVEMENT,
    ]
)
