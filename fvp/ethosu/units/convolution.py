"""Convolution, depthwise convolution and the U85's matrix product."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu import limits
from fvp.ethosu.errors import NotModelledError
from fvp.ethosu.operations import Convolution, FeatureMap, Traversal
from fvp.ethosu.state import State, Values
from fvp.ethosu.units.output import finish_accumulation, starting_values
from fvp.ethosu.units.windows import windows
from fvp.ethosu.weights.cache import WeightCache


def convolve(operation: Convolution, state: State, cache: WeightCache) -> None:
    """Execute `operation` on `state`, taking decoded weights from `cache`."""
    ifm, kernel, source, accumulators, output = operation
    limits.require_within(kernel.y.taps * kernel.x.taps, limits.MAX_KERNEL_TAPS, "kernel taps")
    weights: NDArray[Any]  # output channel, kernel row, kernel column, input channel
    if isinstance(source, FeatureMap):
        if max(ifm.type.bits, source.type.bits) > 16:
            raise NotModelledError("matrix products of more than 16 bits are not modelled")
        weights, depthwise = state.load(source)[0, :, None, None, :], False
    else:
        streams = tuple(state.memory.read(stream) for stream in source.streams)
        weights = cache.weights(streams, source.layout)
        depthwise = source.layout.traversal is Traversal.DEPTHWISE
    state.reserve(accumulators.shape, taps=weights[0].size)
    # Doubles are exact here, and fast: no sum of products within the limits reaches 2**53.
    taps = windows(state.load(ifm).astype(np.float64), kernel, accumulators.shape, state)
    sums = (_depthwise if depthwise else _dense)(taps, weights.astype(np.float64))
    start = starting_values(accumulators, state)
    finish_accumulation(sums if start is None else sums + start, accumulators, output, state)


def _dense(taps: NDArray[np.float64], weights: NDArray[np.float64]) -> Values:
    height, width, channels = taps.shape[:3]
    sums = np.zeros((height * width, len(weights)))
    for row, column in np.ndindex(weights.shape[1:3]):
        sums += taps[..., row, column].reshape(-1, channels) @ weights[:, row, column].T
    return sums.astype(np.int64).reshape(height, width, -1)


def _depthwise(taps: NDArray[np.float64], weights: NDArray[np.float64]) -> Values:
    sums = np.zeros(taps.shape[:3])
    by_tap = np.ascontiguousarray(weights[..., 0].transpose(1, 2, 0))
    for row, column in np.ndindex(by_tap.shape[:2]):
        sums += taps[..., row, column] * by_tap[row, column]
    return sums.astype(np.int64)
