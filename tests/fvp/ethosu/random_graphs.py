"""Seeded random graphs, and the Vela options to compile each one with."""

import math
import zlib

from tests.fvp.ethosu import kernel_layers, layers, operands
from tests.fvp.ethosu.toolchain import VELA_5_1
from tests.fvp.ethosu.tosa_graph import Graph

LARGEST_TENSOR = 12_000
# Weights meet the most configuration-dependent formats, so these layers come up more often.
FAVOURED = (
    [kernel_layers.convolution] * 7 + [kernel_layers.depthwise] * 3 + [layers.add_or_subtract] * 2
)

# Vela miscompiles these layers when it fuses them with a neighbour (see test_vela_defects.py).
# The tensor between the two becomes an output of the graph, which keeps them apart.
APART_FROM_PREVIOUS = {layers.pad, layers.concatenate, layers.tile}
APART_FROM_NEXT = APART_FROM_PREVIOUS | {
    layers.negate,
    kernel_layers.max_pool,
    layers.bitwise,
    layers.compare_and_select,
    layers.shift,
    layers.truncating_cast,
}


def random_graph(configuration, seed, only=None):
    """A chain of up to four layers, or the one layer named."""
    g = Graph([zlib.crc32(str(configuration).encode()), seed])
    channels = g.pick(*operands.CHANNEL_COUNTS)
    side = min(math.isqrt(LARGEST_TENSOR // 2 // channels), g.pick(6, 12, 40))
    # Vela 5.1 miscompiles batches in several more ways than 5.2.
    shape = (
        g.pick(1, 1, 1, 1 if VELA_5_1 else 2),
        g.between(1, side),
        g.between(1, side),
        channels,
    )
    x = g.input(shape, g.pick("int8", "int8", "int16"))
    previous = None
    for _ in range(1 if only else g.between(1, 4)):
        layer = only or g.pick(*layers.LAYERS[configuration.family], *FAVOURED)
        if previous and (previous in APART_FROM_NEXT or layer in APART_FROM_PREVIOUS):
            g.output(x)
        x, previous = layer(g, x), layer
        if math.prod(x.shape) > LARGEST_TENSOR:
            break
    # Little memory makes Vela cascade layers through rolling buffers.
    options = g.pick([], [], ["--optimise=Size"], ["--arena-cache-size=8192"])
    return g.output(x), options
