"""Wrong answers. Each takes a right output, with channels on axis 1, and the size of one step."""

import numpy as np


def _with_nan(array, step):
    planted = array.copy()
    planted.flat[planted.size // 2] = np.nan
    return planted


def _with_infinity(array, step):
    planted = array.copy()
    planted.flat[0] = np.inf
    return planted


def _gain_on_the_grid(array, step):
    return (np.rint(array.astype(np.float64) * 1.03 / step) * step).astype(array.dtype)


FAULTS = {
    "zeros": lambda array, step: np.zeros_like(array),
    "3% gain": lambda array, step: (array.astype(np.float64) * 1.03).astype(array.dtype),
    "3% gain, quantized again": _gain_on_the_grid,
    "a step up": lambda array, step: ((np.rint(array / step) + 1) * step).astype(array.dtype),
    "a step down": lambda array, step: ((np.rint(array / step) - 1) * step).astype(array.dtype),
    "swapped channels": lambda array, step: array[:, [1, 0, *range(2, array.shape[1])]],
    "a shift": lambda array, step: np.roll(array, 1, axis=-1),
    "one NaN": _with_nan,
    "all NaN": lambda array, step: np.full_like(array, np.nan),
    "one infinity": _with_infinity,
    "wrong dtype": lambda array, step: array.astype(np.float64),
    "wrong shape": lambda array, step: array.reshape(-1),
}
