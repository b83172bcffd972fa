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
# 2**64 over the golden ratio, as in Fibonacci hashing.
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def has_few_values(inputs: Values) -> bool:
    """Tell whether every input takes only a handful of values, as in the set of extremes."""
    return all(np.unique(value.array).size <= _FEW_VALUES for value in inputs)


def clamp_bounds(unrounded: Sequence[Array]) -> list[float]:
    """Return the values at which the output is clamped, given one array for each set.

    Different computations meet at zero and at a clamp's bounds, and none of them rounds there, so
    a wrong bound must count once for every element. A bound is an extreme that every set repeats.
    """
    bounds = [0.0]
    if unrounded[0].size:
        for extreme in (unrounded[0].min(), unrounded[0].max()):
            if all(np.count_nonzero(values == extreme) > 1 for values in unrounded):
                bounds.append(extreme)
    return bounds


def without_clamped(unrounded: Array, bounds: Sequence[float]) -> Array:
    """Replace by NaN the values that are among the `clamp_bounds`."""
    return np.where(np.isin(unrounded, bounds), np.nan, unrounded)


def part_numbers(unrounded: Array, count: int) -> Array:
    """Deal flat values out to `count` parts, at most 256, so that equal ones share a part."""
    bits = (unrounded.real + 0.0).view(np.uint64)
    hashed = (bits ^ (bits >> np.uint64(32))) * _HASH_FACTOR >> np.uint64(40)
    # No NaN repeats another, so they need not stay together.
    numbers = np.where(np.isnan(unrounded), np.arange(bits.size, dtype=np.uint64), hashed)
    return np.asarray(numbers % np.uint64(count), np.uint8)


def first_occurrences(unrounded: Array, actual: Array, reference: Array) -> Array:
    """Return a mask of the elements to count: the first of those that agree in all three arrays.

    Args:
        unrounded: Each element's value in a finer precision, which tells computations apart.
            An element with NaN here always counts. It is flat, as the others are.
        actual: The values under test.
        reference: The values that they are compared with.
    """
    counted = np.isnan(unrounded)
    places = np.flatnonzero(~counted)
    if not places.size:
        return counted
    places = places[np.argsort(unrounded[places])]
    ordered = unrounded[places]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    firsts = np.minimum.reduceat(places, starts)
    first = np.repeat(firsts, np.diff(starts, append=places.size))
    differs = (actual[places] != actual[first]) | (reference[places] != reference[first])
    # Sorting by three keys is slow, and only the few that differ from their first need it.
    others = np.sort(places[differs])
    keys = [array[others] for array in (unrounded, actual, reference)]
    order = np.lexsort(keys)
    same = np.logical_and.reduce([key[order][1:] == key[order][:-1] for key in keys])
    counted[firsts] = counted[others] = True
    counted[others[order][1:][same]] = False
    return counted
