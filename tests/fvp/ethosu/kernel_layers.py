"""Random layers with a kernel: convolutions, matrix products and pools."""

import math

import numpy as np
import tosa_serializer as ts

from tests.fvp.ethosu.operands import (
    CHANNEL_COUNTS,
    requantize,
    spread,
    zero_point,
)
from tests.fvp.ethosu.tosa_graph import PROPAGATE, tosa_type


def window(g, size, taps, stride, dilation=1):
    """Padding that makes the kernel's steps end exactly at the edge, and the output size."""
    reach = (taps - 1) * dilation + 1
    fitting = [
        (before, after)
        for before in range(reach)
        for after in range(reach)
        if size + before + after >= reach and (size + before + after - reach) % stride == 0
    ]
    if not fitting:
        return window(g, size, taps, 1, dilation)
    before, after = min(fitting, key=sum) if g.chance(0.4) else g.pick(*fitting)
    return [before, after], stride, (size + before + after - reach) // stride + 1


def geometry(g, x, dilations=(1, 1, 1, 2, 2, 3)):
    largest = g.pick(1, 3, 3, 3, 5, 11)
    taps = [g.between(1, largest) if g.chance(0.5) else largest for _ in "yx"]
    dilation = [g.pick(*dilations) for _ in "yx"]
    pads, strides, sizes = zip(
        *(
            window(g, x.shape[axis + 1], taps[axis], g.pick(1, 1, 1, 2, 2, 3, 4), dilation[axis])
            for axis in range(2)
        ),
        strict=True,
    )
    if is_split_by_tap(strides, dilation) and np.minimum(strides, dilation).max() > 1:
        return geometry(g, x, dilations)
    return taps, pads[0] + pads[1], list(strides), dilation, sizes


def is_split_by_tap(stride, dilation):
    """Vela miscompiles such kernels for the U85 with many channels, or strided and dilated."""
    return max(stride) > 3 or max(dilation) > 2


def random_weights(g, shape):
    """Distributions that lead Vela to each codec, palette size and sparsity."""
    weights = g.random(shape, "int8", -127)
    kind = g.pick("uniform", "normal", "few", "pruned", "two in four")
    if kind == "normal":
        weights = g.rng.normal(0, g.pick(2, 8, 30), shape).round().clip(-127, 127)
    elif kind == "few":
        weights = g.rng.choice([0, *g.random(g.pick(2, 3, 12, 25), "int8", -127)], shape)
    elif kind == "pruned":
        weights *= g.rng.random(shape) < g.pick(0.05, 0.2, 0.5)
    elif kind == "two in four":
        groups = np.tile([0, 0, 1, 1], (*shape[:-1], -(-shape[-1] // 4), 1))
        weights = (
            weights * g.rng.permuted(groups, axis=-1).reshape(*shape[:-1], -1)[..., : shape[-1]]
        )
    return weights.astype("int8")


def weighted(g, name, x, weights, shape, *attributes, constant=True):
    wide = "int32" if x.type == "int8" else "int48"
    size = spread(x.type) * max(math.sqrt((weights.astype(float) ** 2).sum() / shape[-1]), 1)
    operands = [
        g.constant(weights, "int8") if constant else g.given(weights),
        g.constant(g.random(shape[-1], "int64", -int(size), int(size)), wide),
        g.constant([zero_point(g, x.type)], x.type),
        g.constant([g.between(-20, 20) if g.chance(0.1) else 0], "int8"),
    ]
    sums = g.op(name, [x, *operands], shape, wide, *attributes, False, tosa_type(wide))
    # Where the weights are an input, Vela gives every channel the first one's scale.
    return requantize(g, sums, x.type, 2 * size, per_channel=constant and g.chance(0.6))


def convolution(g, x, constant=True):
    taps, pad, stride, dilation, sizes = geometry(g, x)
    channels = g.pick(*CHANNEL_COUNTS)
    if is_split_by_tap(stride, dilation):
        channels = min(channels, 16)
    weights = random_weights(g, (channels, *taps, x.shape[3]))
    shape = (x.shape[0], *sizes, channels)
    return weighted(g, "CONV2D", x, weights, shape, pad, stride, dilation, constant=constant)


def convolution_with_input_weights(g, x):
    return convolution(g, x, constant=False)


def fully_connected(g, x):
    rows = g.reshape(x, (x.shape[0], 1, 1, math.prod(x.shape[1:])))
    channels = g.pick(*CHANNEL_COUNTS)
    weights = random_weights(g, (channels, 1, 1, rows.shape[3]))
    return weighted(g, "CONV2D", rows, weights, (*rows.shape[:3], channels), [0] * 4, *[[1, 1]] * 2)


def depthwise(g, x):
    taps, pad, stride, dilation, sizes = geometry(g, x)
    multiplier = g.pick(1, 1, 2, 3) if x.shape[3] <= 8 else 1
    if is_split_by_tap(stride, dilation) and x.shape[3] * multiplier > 16:
        return depthwise(g, x)
    weights = random_weights(g, (*taps, x.shape[3], multiplier))
    shape = (x.shape[0], *sizes, x.shape[3] * multiplier)
    return weighted(g, "DEPTHWISE_CONV2D", x, weights, shape, pad, stride, dilation)


def transposed_convolution(g, x):
    taps, stride = [g.between(1, 4) for _ in "yx"], [g.pick(1, 2, 2, 3)] * 2
    pad = [-g.between(0, (taps[side // 2] - 1) // 2) for side in range(4)]
    sizes = [
        (x.shape[axis + 1] - 1) * stride[axis] + taps[axis] + sum(pad[2 * axis : 2 * axis + 2])
        for axis in range(2)
    ]
    channels = g.pick(*CHANNEL_COUNTS[:9])
    weights = random_weights(g, (channels, *taps, x.shape[3]))
    shape = (x.shape[0], *sizes, channels)
    return weighted(g, "TRANSPOSE_CONV2D", x, weights, shape, pad, stride)


def matrix_product(g, x):
    batch, rows, inner = x.shape[0] * x.shape[1], *x.shape[2:]
    columns = g.pick(*CHANNEL_COUNTS[:9])
    operands = [
        g.reshape(x, (batch, rows, inner)),
        g.input((batch, inner, columns), x.type),
        *(g.constant([zero_point(g, x.type)], x.type) for _ in "ab"),
    ]
    wide = "int32" if x.type == "int8" else "int48"
    sums = g.op("MATMUL", operands, (batch, rows, columns), wide)
    product = requantize(g, sums, x.type, 2 * spread(x.type) ** 2 * math.sqrt(inner))
    return g.reshape(product, (*x.shape[:3], columns))


def max_pool(g, x):
    taps, pad, stride, _, sizes = geometry(g, x, dilations=[1])
    shape = (x.shape[0], *sizes, x.shape[3])
    return g.op("MAX_POOL2D", [x], shape, x.type, taps, stride, pad, PROPAGATE)


def average_pool(g, x):
    # Vela miscompiles large or widely strided average pools of more than one image.
    x = g.reshape(x, (1, x.shape[0] * x.shape[1], *x.shape[2:]))
    taps, pad, stride, _, sizes = geometry(g, x, dilations=[1])
    operands = [x, *[g.constant([zero_point(g, x.type)], x.type)] * 2]
    shape = (x.shape[0], *sizes, x.shape[3])
    return g.op("AVG_POOL2D", operands, shape, x.type, taps, stride, pad, ts.DType.INT32)
