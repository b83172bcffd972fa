"""Random layers. Each takes an NHWC tensor of int8 or int16 and returns another."""

import numpy as np
import tosa_serializer as ts

from tests.fvp.ethosu.kernel_layers import (
    average_pool,
    convolution,
    convolution_with_input_weights,
    depthwise,
    fully_connected,
    matrix_product,
    max_pool,
    transposed_convolution,
)
from tests.fvp.ethosu.operands import either_order, partner, requantize, spread, widen, zero_point
from tests.fvp.ethosu.tosa_graph import PROPAGATE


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
LAYERS = {"u55": ON_BOTH, "u65": ON_BOTH, "u85": ON_BOTH + ON_U85}
