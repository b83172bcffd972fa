"""Random layers. Each takes an NHWC tensor of int8 or int16 and returns another."""

import math

import numpy as np
import tosa_serializer as ts

from tests.ethosu.tosa_graph import PROPAGATE, tosa_type

CHANNEL_COUNTS = (1, 2, 3, 4, 7, 8, 15, 16, 17, 24, 32, 33, 48, 64, 70, 130)


def spread(type):
    """The usual size of a value."""
    return np.iinfo(type).max / 2


def zero_point(g, type):
    return g.pick(0, -128, 127, *[g.between(-60, 60)] * 5) if type == "int8" else 0


def requantize(g, x, type, size, per_channel=False):
    """Scale wide values of about the given size to fill the type."""
    scales = spread(type) / size * g.rng.uniform(0.4, 1.2, x.shape[-1] if per_channel else 1)
    return g.rescale(x, type, scales, (0, zero_point(g, type)), double=g.chance(0.3))


def widen(g, x, scale=1.0):
    return g.rescale(x, "int32", scale, (zero_point(g, x.type), 0))


def partner(g, x, type=None, low=None, high=None):
    """A second operand: an input or a constant, often broadcast."""
    share = g.pick(0, 0, 0.4, 1)
    shape = tuple(1 if g.chance(share) else size for size in x.shape)
    values = g.random(shape, type or x.type, low, high)
    return g.given(values) if g.chance(0.6) else g.constant(values, type or x.type)


def either_order(g, a, b):
    return (a, b) if g.chance(0.5) else (b, a)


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


def add_or_subtract(g, x):
    """As ExecuTorch does it: both operands go to 32 bits with headroom, and come back."""
    headroom = 2.0 ** (19 if x.type == "int8" else g.pick(11, 14))
    scales = either_order(g, headroom, headroom * g.pick(1, g.rng.uniform(0.1, 1)))
    operands = [widen(g, *pair) for pair in zip((x, partner(g, x)), scales, strict=True)]
    result = g.binary(g.pick("ADD", "SUB"), *either_order(g, *operands))
    return requantize(g, result, x.type, 2 * headroom * spread(x.type))


def multiply(g, x):
    operands = either_order(g, x, partner(g, x))
    if g.chance(0.7):
        operands = [widen(g, operand) for operand in operands]
    return requantize(g, g.multiply(*operands), x.type, 2 * spread(x.type) ** 2)


def minimum_or_maximum(g, x):
    operands = either_order(g, widen(g, x), widen(g, partner(g, x)))
    result = g.binary(g.pick("MINIMUM", "MAXIMUM"), *operands, PROPAGATE)
    return requantize(g, result, x.type, spread(x.type))


def absolute(g, x):
    return requantize(g, g.unary("ABS", widen(g, x)), x.type, 2 * spread(x.type))


def negate(g, x):
    zero_points = [g.constant([zero_point(g, x.type)], x.type) for _ in "io"]
    return g.op("NEGATE", [x, *zero_points], x.shape, x.type)


def clamp(g, x):
    limits = np.iinfo(x.type)
    return g.clamp(x, g.between(limits.min, -1), g.between(0, limits.max))


def rescale(g, x):
    scales = g.rng.uniform(0.2, 1.5, x.shape[3] if g.chance(0.3) else 1)
    type = g.pick(x.type, x.type, "int8", "int16")
    zero_points = zero_point(g, x.type), zero_point(g, type)
    scales *= spread(type) / spread(x.type)
    return g.rescale(x, type, scales, zero_points, double=g.chance(0.4))


def table(g, x):
    if x.type == "int8":
        return g.op("TABLE", [x, g.constant(g.random(256, "int8"), "int8")], x.shape, "int8")
    entries = g.constant(g.random(513, "int16", -16000, 16000), "int16")
    return g.rescale(g.op("TABLE", [x, entries], x.shape, "int32"), "int16", g.pick(1, 1.7) / 128)


def transpose(g, x):
    order = [0, *g.rng.permutation([1, 2, 3])] if g.chance(0.8) else g.rng.permutation(4)
    order = [int(axis) for axis in order]
    return g.op("TRANSPOSE", [x], [x.shape[axis] for axis in order], x.type, order)


def reverse(g, x):
    return g.unary("REVERSE", x, g.between(1, 3))


def crop(g, x):
    """Vela folds a slice into its consumer, wrongly for several; a clamp takes it correctly."""
    start = [g.between(0, size // 3) for size in x.shape]
    shape = [
        size - first - g.between(0, size // 3) for size, first in zip(x.shape, start, strict=True)
    ]
    return clamp(g, g.slice(x, start, shape))


def pad(g, x):
    amounts = np.array([0, 0, *(g.between(0, 2) for _ in range(6))])
    operands = [x, g.constant(amounts, "shape"), g.constant(g.random(1, x.type), x.type)]
    return g.op("PAD", operands, x.shape + amounts.reshape(4, 2).sum(axis=1), x.type)


def concatenate(g, x):
    axis, shape = g.between(1, 3), list(x.shape)
    shape[axis] = g.pick(1, 3, 16)
    parts = either_order(g, x, g.input(shape, x.type))
    shape[axis] += x.shape[axis]
    return g.op("CONCAT", parts, shape, x.type, axis)


def tile(g, x):
    counts = [1, *(g.pick(1, 1, 2, 3) for _ in range(3))]
    return g.op("TILE", [x, g.constant(counts, "shape")], np.multiply(x.shape, counts), x.type)


def reduce(g, x):
    axis, shape = g.between(1, 3), list(x.shape)
    shape[axis] = 1
    if g.chance(0.5):
        return g.op(g.pick("REDUCE_MAX", "REDUCE_MIN"), [x], shape, x.type, axis, PROPAGATE)
    sums = g.op("REDUCE_SUM", [widen(g, x)], shape, "int32", axis)
    return requantize(g, sums, x.type, spread(x.type) * x.shape[axis])


def argmax(g, x):
    axis = g.between(1, 3)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    indices = g.op("ARGMAX", [x], shape, "int32", axis, PROPAGATE)
    return g.reshape(g.rescale(indices, x.type, 1.0), (*shape[:axis], 1, *shape[axis:]))


def resize(g, x):
    scale, offset, border, sizes = [], [], [], []
    for size in x.shape[1:3]:
        up, down = g.pick((2, 1), (4, 2), (4, 1), (3, 1), (3, 2), (2, 3), (7, 5), (1, 2))
        first = g.between(-up + 1, 0)
        scale += [up, down]
        offset.append(first)
        sizes.append(((size - 1) * up - first + g.between(0, up - 1)) // down + 1)
        border.append((sizes[-1] - 1) * down + first - (size - 1) * up)
    operands = [x, *(g.constant(values, "shape") for values in (scale, offset, border))]
    shape = (x.shape[0], *sizes, x.shape[3])
    if g.chance(0.5):
        return g.op("RESIZE", operands, shape, x.type, ts.ResizeMode.NEAREST)
    wide = "int32" if x.type == "int8" else "int48"
    sums = g.op("RESIZE", operands, shape, wide, ts.ResizeMode.BILINEAR)
    return g.rescale(sums, x.type, 1 / (scale[0] * scale[2]))


def compare_and_select(g, x):
    def comparison():
        operands = either_order(g, widen(g, x), widen(g, partner(g, x)))
        return g.binary(g.pick("EQUAL", "GREATER", "GREATER_EQUAL"), *operands, type="bool")

    condition = comparison()
    if g.chance(0.5):
        name = g.pick("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR")
        condition = g.binary(name, condition, comparison())
    if g.chance(0.3):
        condition = g.unary("LOGICAL_NOT", condition)
    return g.op("SELECT", [condition, *either_order(g, x, partner(g, x))], x.shape, x.type)


def bitwise(g, x):
    if g.chance(0.25):
        return g.unary("BITWISE_NOT", x)
    name = g.pick("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR")
    return g.binary(name, *either_order(g, x, partner(g, x)))


def shift(g, x):
    amount = partner(g, x, low=0, high=np.iinfo(x.type).bits - 1)
    if g.chance(0.5):
        return g.binary("ARITHMETIC_RIGHT_SHIFT", x, amount, g.chance(0.5))
    return g.binary(g.pick("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"), x, amount)


def rounded_shift(g, x):
    amount = partner(g, x, "int32", 8, 14)
    shifted = g.binary("ARITHMETIC_RIGHT_SHIFT", widen(g, x, 777.7), amount, True)
    return g.rescale(shifted, x.type, 1.0)


def leading_zeros(g, x):
    return g.rescale(g.unary("CLZ", widen(g, x, g.pick(1.0, 3000.0))), x.type, 3.0)


def divide(g, x):
    divisor = partner(g, x, "int32", *g.pick((1, 300), (-300, -1)))
    return g.rescale(g.binary("INTDIV", widen(g, x, 50.0), divisor), x.type, 1.0)


def truncating_cast(g, x):
    return g.unary("CAST", widen(g, x, 37.0), type=g.pick("int8", "int16"))


def gather(g, x):
    batch, rows, channels = x.shape[0], x.shape[1] * x.shape[2], x.shape[3]
    count = g.between(1, 9)
    indices = g.input((batch, count), "int32", 0, rows - 1)
    operands = [g.reshape(x, (batch, rows, channels)), indices]
    picked = g.op("GATHER", operands, (batch, count, channels), x.type)
    return g.reshape(picked, (batch, 1, count, channels))


def scatter(g, x):
    batch, rows, channels = x.shape[0], x.shape[1] * x.shape[2], x.shape[3]
    count = g.between(1, rows)
    indices = np.array([g.rng.permutation(rows)[:count] for _ in range(batch)], "int32")
    operands = [
        g.reshape(x, (batch, rows, channels)),
        g.given(indices),
        g.input((batch, count, channels), x.type),
    ]
    return g.reshape(g.op("SCATTER", operands, (batch, rows, channels), x.type), x.shape)


ON_BOTH = [
    convolution,
    fully_connected,
    depthwise,
    transposed_convolution,
    matrix_product,
    max_pool,
    average_pool,
    add_or_subtract,
    multiply,
    minimum_or_maximum,
    absolute,
    negate,
    clamp,
    rescale,
    table,
    transpose,
    reverse,
    crop,
    pad,
    concatenate,
    tile,
    reduce,
    rounded_shift,
    leading_zeros,
]
ON_U85 = [
    convolution_with_input_weights,
    argmax,
    resize,
    compare_and_select,
    bitwise,
    shift,
    divide,
    truncating_cast,
    gather,
    scatter,
]
LAYERS = {"u55": ON_BOTH, "u85": ON_BOTH + ON_U85}
