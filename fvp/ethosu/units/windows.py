"""Upscaling and padding: the input as a kernel sees it."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fvp.ethosu.operations import Kernel, Shape, Upscale
from fvp.ethosu.state import State


def windows(
    values: NDArray[Any], kernel: Kernel, shape: Shape, state: State, padding: int = 0
) -> NDArray[Any]:
    """Return what `kernel` sees of `values` for each output in `shape`, padded with `padding`.

    The axes are output row, output column, channel, kernel row and kernel column.
    """
    y, x, upscale = kernel
    padded_shape = (y.padded_size(shape[0]), x.padded_size(shape[1]), values.shape[2])
    if upscale or values.shape != padded_shape:
        state.reserve(padded_shape)
        real = _upscaled(values, upscale)[: y.real_size(shape[0]), : x.real_size(shape[1])]
        values = np.full(padded_shape, padding, values.dtype)
        rows = slice(y.pad_before, y.pad_before + real.shape[0])
        columns = slice(x.pad_before, x.pad_before + real.shape[1])
        values[rows, columns] = real
    if y.taps == x.taps == 1:
        return values[:: y.stride, :: x.stride, :, None, None]
    every = sliding_window_view(values, (y.reach, x.reach, 1))
    return np.asarray(every[:: y.stride, :: x.stride, :, :: y.dilation, :: x.dilation, 0])


def _upscaled(values: NDArray[Any], upscale: Upscale) -> NDArray[Any]:
    if upscale is Upscale.NONE:
        return values
    if upscale is Upscale.NEAREST:
        return values.repeat(2, axis=0).repeat(2, axis=1)
    height, width, channels = values.shape
    spread = np.zeros((2 * height, 2 * width, channels), values.dtype)
    spread[::2, ::2] = values
    return spread
