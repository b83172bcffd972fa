"""Decodes weight streams into tensors, and keeps the results."""

from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu import limits
from fvp.ethosu.errors import NotModelledError, StreamError
from fvp.ethosu.npu import Npu
from fvp.ethosu.operations import Traversal, WeightLayout
from fvp.ethosu.weights.fast import decode_fast
from fvp.ethosu.weights.ordering import PADDING, Order, block_orders
from fvp.ethosu.weights.standard import decode_standard

Weights = NDArray[np.int16]  # output channel, kernel row, kernel column, input channel

_CACHED_WEIGHTS = 1 << 27
_WIDEST_INPUT_BLOCK = 128


class WeightCache:
    """Decoded weights by their encoded bytes, since Vela stages many layers at one address."""

    def __init__(self, npu: Npu) -> None:
        self._npu = npu
        self._decoded: dict[tuple[tuple[bytes, ...], WeightLayout], Weights] = {}
        self._size = 0

    def weights(self, streams: tuple[bytes, ...], layout: WeightLayout) -> Weights:
        """Return the weights in `streams` for `layout`, decoding them if they are new."""
        key = (streams, layout)
        if key not in self._decoded:
            if self._size > _CACHED_WEIGHTS:
                self._decoded.clear()
                self._size = 0
            self._decoded[key] = decode_weights(self._npu, streams, layout)
            self._size += self._decoded[key].size
        return self._decoded[key]


def decode_weights(npu: Npu, streams: tuple[bytes, ...], layout: WeightLayout) -> Weights:
    """Decode `streams`, and undo the order that `npu` and `layout` give. Raises EmulatorError."""
    _require_within_limits(layout)
    shape = (layout.output_channels, layout.y.taps, layout.x.taps, layout.input_channels)
    weights = np.empty(shape, np.int16)
    if layout.cores > 1:
        if layout.block_depth % layout.cores:
            raise NotModelledError("an odd block depth on two cores is not modelled")
        for core, stream in enumerate(streams[: layout.output_channels]):
            share = weights[core :: layout.cores]
            alone = layout._replace(
                output_channels=len(share), block_depth=layout.block_depth // layout.cores, cores=1
            )
            share[...] = decode_weights(npu, (stream,), alone)
        return weights
    blocks = [
        weights[start : start + layout.block_depth]
        for start in range(0, layout.output_channels, layout.block_depth)
    ]

    @cache
    def orders_of(channels: int, odd_block: bool) -> list[Order]:
        return block_orders(npu, layout, channels, odd_block)

    orders = [
        orders_of(len(block), npu.is_u85 and number % 2 == 1) for number, block in enumerate(blocks)
    ]
    for number, stream in enumerate(streams):
        sizes = [len(order[number]) for order in orders]
        parts = np.split(_values(stream, sum(sizes), layout.fast), np.cumsum(sizes)[:-1])
        for block, order, values in zip(blocks, orders, parts, strict=True):
            real = order[number] != PADDING
            if values[~real].any():
                raise StreamError("the weight stream has a weight where padding belongs")
            block.reshape(-1)[order[number][real]] = values[real]
    return weights


def _values(stream: bytes, count: int, fast: bool) -> NDArray[np.int16]:
    values = decode_fast(stream, count) if fast else decode_standard(stream, count)
    if len(values) < count:
        raise StreamError(
            f"the weight stream has {len(values)} values where the operation takes {count}"
        )
    return values


def _require_within_limits(layout: WeightLayout) -> None:
    """Bound the streams' size, with their padding of channels, before any order is built."""
    blocks = -(-layout.output_channels // layout.block_depth)
    block_depth = min(layout.block_depth, layout.output_channels)
    outputs = blocks * (block_depth + -block_depth % layout.microblock_depth)
    inputs = layout.input_channels
    if layout.traversal is not Traversal.DEPTHWISE:
        inputs += -inputs % _WIDEST_INPUT_BLOCK
    places = prod((outputs, layout.y.taps, layout.x.taps, inputs))
    limits.require_within(places, limits.MAX_WEIGHTS, "weights in one operation")
