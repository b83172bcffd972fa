"""What random layers share: second operands, zero points and rescaling."""

import numpy as np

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
