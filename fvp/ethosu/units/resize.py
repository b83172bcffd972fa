"""The U85's resize, which samples as TOSA's RESIZE does."""

import numpy as np

from fvp.ethosu.operations import Resize, ResizeMode, Sampling
from fvp.ethosu.state import State, Values
from fvp.ethosu.units.output import write_output

_FRACTION_BITS = 16


def resize(operation: Resize, state: State) -> None:
    """Execute the resize `operation` on `state`."""
    mode, shape, ifm, y, x, output = operation
    values = state.load(ifm)
    state.reserve((shape[0], max(shape[1], ifm.shape[1]), shape[2]))
    for axis, sampling in enumerate((y, x)):
        values = _resample(values, axis, shape[axis], sampling, mode)
    write_output(values << _FRACTION_BITS, output, state)


def _resample(values: Values, axis: int, size: int, sampling: Sampling, mode: ResizeMode) -> Values:
    before, fraction = np.divmod(np.arange(size) * sampling.step + sampling.offset, sampling.unit)
    if mode is ResizeMode.NEAREST:
        nearest: Values = before + (2 * fraction >= sampling.unit)
        return values.take(nearest, axis, mode="clip")
    weight = fraction.reshape([size if other == axis else 1 for other in range(3)])
    first = values.take(before, axis, mode="clip")
    second = values.take(before + 1, axis, mode="clip")
    return np.asarray(first * (sampling.unit - weight) + second * weight)
