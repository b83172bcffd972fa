"""Pooling, which also serves for copies, rescales, transposes and reductions."""

import numpy as np

from fvp.ethosu.errors import NotModelledError
from fvp.ethosu.operations import Kernel, Pool, PoolMode, Shape
from fvp.ethosu.state import State, Values
from fvp.ethosu.units.output import finish_accumulation, starting_values
from fvp.ethosu.units.windows import windows

_TAP_AXES = (3, 4)
# Padding that loses every comparison with real data.
_BEYOND_DATA = 1 << 47
_ARGMAX_VALUE_BITS = 16
# How a result joins what the accumulators already hold.
_MERGE: dict[PoolMode, np.ufunc] = {
    PoolMode.MAX: np.maximum,
    PoolMode.MIN: np.minimum,
    PoolMode.SUM: np.add,
    PoolMode.CHANNEL_SUM: np.add,
    PoolMode.NONE: np.add,
}


def pool(operation: Pool, state: State) -> None:
    """Execute the pooling `operation` on `state`."""
    mode, ifm, kernel, accumulators, output = operation
    shape = accumulators.shape
    if ifm is None:
        state.reserve(shape)
        result = np.zeros(shape, np.int64)
    else:
        values = state.load(ifm)
        state.reserve(shape, taps=kernel.y.taps * kernel.x.taps)
        result = _reduce(mode, values, kernel, shape, state)
    start = starting_values(accumulators, state)
    if start is not None:
        if mode not in _MERGE:
            raise NotModelledError(f"{mode.name} on filled accumulators is not modelled")
        result = _MERGE[mode](result, start)
    if mode in (PoolMode.MAX, PoolMode.MIN):
        result = _clamp_to_accumulator(result, accumulators.bits)
    finish_accumulation(result, accumulators, output, state)


def _reduce(mode: PoolMode, values: Values, kernel: Kernel, shape: Shape, state: State) -> Values:
    match mode:
        case PoolMode.SUM:
            return _window_sums(values, kernel, shape, state)
        case PoolMode.CHANNEL_SUM:
            return _window_sums(values.sum(axis=2, keepdims=True), kernel, shape, state)
        case PoolMode.AVERAGE:
            return _average(values, kernel, shape, state)
        case PoolMode.MAX:
            return np.asarray(windows(values, kernel, shape, state, -_BEYOND_DATA).max(_TAP_AXES))
        case PoolMode.MIN:
            return np.asarray(windows(values, kernel, shape, state, _BEYOND_DATA).min(_TAP_AXES))
    return _argmax(mode, values, kernel, shape, state)


def _window_sums(values: Values, kernel: Kernel, shape: Shape, state: State) -> Values:
    taps = windows(values, kernel, shape, state)
    return taps[..., 0, 0] if taps.shape[3:] == (1, 1) else np.asarray(taps.sum(_TAP_AXES))


def _average(values: Values, kernel: Kernel, shape: Shape, state: State) -> Values:
    """Divide each window's sum by its number of real taps, with ties away from zero."""
    sums = _window_sums(values, kernel, shape, state)
    counts = _window_sums(np.ones((*values.shape[:2], 1), np.int64), kernel, shape, state)
    if not counts.all():
        raise NotModelledError("the average of a window that holds only padding is not known")
    return np.asarray(np.sign(sums) * ((2 * np.abs(sums) + counts) // (2 * counts)))


def _argmax(mode: PoolMode, values: Values, kernel: Kernel, shape: Shape, state: State) -> Values:
    """Return the first maximum's index above its 16 bits of value, which the output shifts off."""
    across = kernel.y if mode is PoolMode.ARGMAX_X else kernel.x
    if across.taps != 1:
        raise NotModelledError(f"{mode.name} with a two-dimensional kernel is not modelled")
    taps = windows(values, kernel, shape, state, -_BEYOND_DATA)
    line = taps[..., 0, :] if mode is PoolMode.ARGMAX_X else taps[..., 0]
    state.reserve((shape[0], shape[1], shape[2] * line.shape[3]))  # argmax copies its input
    value = line.max(axis=3) & (1 << _ARGMAX_VALUE_BITS) - 1
    return np.asarray(line.argmax(axis=3) << _ARGMAX_VALUE_BITS | value)


def _clamp_to_accumulator(result: Values, bits: int) -> Values:
    """Give a window of padding alone the accumulator's extreme, which a later part replaces."""
    return np.clip(result, -(1 << bits - 1), (1 << bits - 1) - 1)
