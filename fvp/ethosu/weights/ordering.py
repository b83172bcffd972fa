"""The order in which each NPU takes the weights of one block of output channels.

An order is an array with one entry for each value in a stream: the value's index in the block's
flattened weights (output channel, kernel row, kernel column, input channel), or `PADDING`.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu.npu import Npu
from fvp.ethosu.operations import KernelAxis, Traversal, WeightLayout

Order = NDArray[np.int64]

PADDING = -1
_SUB_KERNEL_REACH = 8
_INPUT_GROUP = 8
_CHANNELS_PER_DEAL = 4


def block_orders(npu: Npu, layout: WeightLayout, channels: int, odd_block: bool) -> list[Order]:
    """Return one order for each weight stream, for a block of `channels` output channels."""
    if not npu.is_u85:
        return [np.concatenate(list(_u55_pieces(npu, layout, channels)))]
    decoders = npu.weight_decoders
    orders = [
        np.concatenate(list(_u85_pieces(npu, layout, channels, odd_block, decoder)))
        for decoder in range(decoders)
    ]
    if not layout.fast:
        return orders
    # The fast format has a single stream, which serves the decoders in turn.
    turn = layout.microblock_depth * _u85_input_unit(npu, layout) // decoders
    turn *= _u85_tap_multiple(layout)
    return [np.stack([order.reshape(-1, turn) for order in orders], axis=1).ravel()]


def _places(
    layout: WeightLayout, channels: int, output: Order, tap: Order, input_channel: Order
) -> Order:
    """Broadcast coordinates to an order, padded wherever they lie outside the real weights."""
    index = (output * layout.y.taps * layout.x.taps + tap) * layout.input_channels + input_channel
    real = (output < channels) & (tap != PADDING) & (input_channel < layout.input_channels)
    return np.where(real, index, PADDING).ravel()


def _sub_kernels(axis: KernelAxis) -> list[range]:
    size = _SUB_KERNEL_REACH // axis.dilation
    return [range(axis.taps)[start : start + size] for start in range(0, axis.taps, size)]


def _padded(taps: list[int], multiple: int) -> Order:
    return np.array(taps + [PADDING] * (-len(taps) % multiple))


def _u55_pieces(npu: Npu, layout: WeightLayout, channels: int) -> Iterator[Order]:
    block = input_block_depth(npu, layout)
    unit, group, tap_multiple = block, _INPUT_GROUP, 1
    if layout.traversal is Traversal.DEPTHWISE:
        unit, group, tap_multiple = 1, 1, 4
    elif layout.traversal is Traversal.PART_KERNEL_FIRST:
        unit, tap_multiple = _INPUT_GROUP, 2 if layout.input_bits == 16 else 4
    for start, rows, columns in product(
        range(0, layout.input_channels, block), _sub_kernels(layout.y), _sub_kernels(layout.x)
    ):
        taps = [row * layout.x.taps + column for row in rows for column in columns]
        units, microblocks, tap, groups, lane, member = np.ix_(
            np.arange(start, min(start + block, layout.input_channels), unit),
            np.arange(0, channels, layout.microblock_depth),
            _padded(taps, tap_multiple),
            np.arange(0, unit, group),
            np.arange(layout.microblock_depth),
            np.arange(group),
        )
        yield _places(layout, channels, microblocks + lane, tap, units + groups + member)


def _u85_pieces(
    npu: Npu, layout: WeightLayout, channels: int, odd_block: bool, decoder: int
) -> Iterator[Order]:
    block, unit = input_block_depth(npu, layout), _u85_input_unit(npu, layout)
    group = min(unit, 2 * _INPUT_GROUP if layout.sparse else _INPUT_GROUP)
    deals = np.arange(layout.microblock_depth).reshape(-1, _CHANNELS_PER_DEAL)
    starts = range(0, layout.input_channels, block)
    for start, columns, rows in product(
        starts[::-1] if odd_block else starts, _sub_kernels(layout.x), _sub_kernels(layout.y)
    ):
        units, microblocks, tap, groups, lane, member = np.ix_(
            np.arange(start, min(start + block, layout.input_channels), unit),
            np.arange(0, channels, layout.microblock_depth),
            _u85_taps(npu, layout, rows, columns),
            np.arange(0, unit, group),
            deals[decoder :: npu.weight_decoders].ravel(),
            np.arange(group),
        )
        yield _places(layout, channels, microblocks + lane, tap, units + groups + member)


def input_block_depth(npu: Npu, layout: WeightLayout) -> int:
    """Return the number of input channels that a dense convolution takes at a time."""
    if layout.traversal is Traversal.PART_KERNEL_FIRST:
        return 16
    if not npu.is_u85:
        return 16 if layout.input_bits == 16 else 32
    if layout.sparse:
        return 128 if layout.input_bits == 8 else 64
    return 32 if layout.microblock_depth == 16 and npu.macs <= 256 else 64


def _u85_input_unit(npu: Npu, layout: WeightLayout) -> int:
    if layout.traversal is Traversal.DEPTHWISE:
        return 1
    part_kernel = layout.traversal is Traversal.PART_KERNEL_FIRST
    if part_kernel and layout.input_bits == 16 and not layout.sparse:
        return _INPUT_GROUP
    return input_block_depth(npu, layout)


def _u85_tap_multiple(layout: WeightLayout) -> int:
    if layout.traversal is Traversal.DEPTH_FIRST:
        return 1
    part_kernel = layout.traversal is Traversal.PART_KERNEL_FIRST
    return 5 if part_kernel and layout.input_bits == 8 and not layout.sparse else 10


def _u85_taps(npu: Npu, layout: WeightLayout, rows: range, columns: range) -> Order:
    """Order the taps: those that meet the same input phase together, in a snaking path."""
    by_phase = layout.traversal is not Traversal.DEPTH_FIRST
    stride_y, stride_x = (layout.y.stride, layout.x.stride) if by_phase else (1, 1)
    taps = [
        row * layout.x.taps + column
        for phase_y, phase_x in product(range(stride_y), range(stride_x))
        for line, row in enumerate(rows[phase_y::stride_y])
        for column in columns[phase_x::stride_x][:: -1 if line % 2 else 1]
    ]
    multiple = _u85_tap_multiple(layout)
    order = _padded(taps, multiple)
    if layout.traversal is not Traversal.DEPTHWISE:
        return order
    idle = 0 if layout.input_bits == 8 and npu.macs <= 256 else 2 if npu.macs <= 512 else 6
    rounds = order.reshape(-1, multiple)
    return np.hstack([rounds, np.full((len(rounds), idle), PADDING)]).ravel()
