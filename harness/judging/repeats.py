"""Finds the output elements that only repeat another's computation.

Limits on a mean, a share or a gain allow for chance as if each element rounded independently. A
flat background or a two-valued input repeats one computation many times, and every repeat rounds
the same way. Those limits therefore count each computation once.
"""

from collections.abc import Sequence

import numpy as np

from harness.core.values import Array, Values

# An input with no more distinct values than this makes equal outputs likely to be repeats.
_FEW_VALUES = 8


def has_few_values(inputs: Values) -> bool:
    """Tell whether every input takes only a handful of values, as in the set of extremes."""
    return all(np.unique(value.array).size <= _FEW_VALUES for value in inputs)


def without_clamped(unrounded: Sequence[Array]) -> list[Array]:
    """Replace by NaN the values at which the output is clamped, given one array for each set.

    Different computations meet at zero and at a clamp's bounds, and none of them rounds there, so
    a wrong bound must count once for every element. A bound is an extreme that every set repeats.
    """
    bounds = [0.0]
    if unrounded[0].size:
        for extreme in (unrounded[0].min(), unrounded[0].max()):
            if all(np.count_nonzero(values == extreme) > 1 for values in unrounded):
                bounds.append(extreme)
    return [np.where(np.isin(values, bounds), np.nan, values) for values in unrounded]


def first_occurrences(unrounded: Array, actual: Array, reference: Array) -> Array:
    """Return a mask of the elements to count: one of those that agree in all three flat arrays.

    Args:
        unrounded: Each element's value in a finer precision, which tells computations apart.
            An element with NaN here always counts.
        actual: The values under test.
        reference: The values that they are compared with.
    """
    _, group, sizes = np.unique(unrounded, return_inverse=True, return_counts=True, equal_nan=False)
    shared = np.flatnonzero(sizes[group] > 1)
    keys = [array[shared] for array in (unrounded, actual, reference)]
    order = np.lexsort(keys)
    same = np.logical_and.reduce([key[order][1:] == key[order][:-1] for key in keys])
    counted = np.ones(unrounded.size, bool)
    counted[shared[order][1:][same]] = False
    return counted
