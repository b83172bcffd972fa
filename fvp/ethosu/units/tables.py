"""Activation tables: direct for 8-bit input, interpolated for wider input."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fvp.ethosu.memory import Memory, dtype_of
from fvp.ethosu.operations import INT16, ON_CHIP, Curve, ElementType, Span, Table
from fvp.ethosu.state import Values

_FRACTION_BITS = 7
_SEGMENTS = 512
_SEGMENT = np.dtype([("base", "<i2"), ("slope", "<i2")])
_SIGMOID_KNOTS_PER_UNIT = 24


def table_bytes(index: ElementType, entry: ElementType) -> int:
    """Return the size of a table from the type `index` to the type `entry`."""
    return 256 * entry.bits // 8 if index.bits == 8 else _SEGMENTS * _SEGMENT.itemsize


def table_span(table: Table | Curve) -> Span:
    """Return where `table` lies in on-chip memory. The span of a built-in curve is empty."""
    if isinstance(table, Table):
        return Span(ON_CHIP, table.address, table_bytes(table.input, table.output))
    if table.address is None:
        return Span(ON_CHIP, 0, 0)
    return Span(ON_CHIP, table.address, _SEGMENTS * _SEGMENT.itemsize)


def look_up(values: Values, table: Table, memory: Memory) -> Values:
    """Map `values`, which must lie in the range of its input type, through `table`."""
    data = memory.read(table_span(table))
    index = values - table.input.bounds[0]
    if table.input.bits == 8:
        return np.asarray(np.frombuffer(data, dtype_of(table.output))[index], np.int64)
    segments = np.frombuffer(data, _SEGMENT)[index >> _FRACTION_BITS]
    fraction = index & (1 << _FRACTION_BITS) - 1
    exact = (segments["base"].astype(np.int64) << _FRACTION_BITS) + segments["slope"] * fraction
    if table.output.bits == 32:
        return np.asarray(exact)
    rounded = exact + (1 << _FRACTION_BITS - 1) >> _FRACTION_BITS
    return np.asarray(np.clip(rounded, *table.output.bounds))


def apply_curve(values: Values, curve: Curve, memory: Memory) -> Values:
    """Return the 16-bit tanh or sigmoid of `values`, as `curve` selects.

    Input has 3 * 4096 steps to the unit, and output 32768. Both functions share one table.
    """
    if curve.address is None:
        segments = _built_in_segments()
    else:
        segments = np.frombuffer(memory.read(table_span(curve)), _SEGMENT)
    # tanh(x) is 2 * sigmoid(2 * x) - 1.
    fraction_bits, shift = (8, 8) if curve.is_tanh else (9, 10)
    reach = _SEGMENTS // 2 << fraction_bits
    index = np.clip(values, 1 - reach, reach - 1) + reach
    chosen = segments[index >> fraction_bits]
    base = chosen["base"].astype(np.int64) + (0 if curve.is_tanh else 1 << 15)
    exact = (base << fraction_bits) + chosen["slope"] * (index & (1 << fraction_bits) - 1)
    rounded = exact + (1 << shift - 1) - (values < 0) >> shift
    # As in TFLite, the tails stop one step inside the open range of the function.
    highest = INT16.bounds[1]
    return np.asarray(np.clip(rounded, -highest if curve.is_tanh else 1, highest))


@cache
def _built_in_segments() -> NDArray[np.void]:
    """Tabulate the sigmoid less one half. Each knot is raised by half its chord's sag."""
    steps = np.arange(_SEGMENTS + 1) / (2 * _SIGMOID_KNOTS_PER_UNIT)
    exact = (1 << 16) / (1 + np.exp(-steps)) - (1 << 15)
    sag = exact[1::2] - (exact[:-1:2] + exact[2::2]) / 2
    positive = np.round(exact[:-1:2] + sag / 2)
    positive[-1] = INT16.bounds[1]
    positive = np.append(positive, positive[-1])
    knots = np.concatenate([-positive[:0:-1], positive])
    segments = np.empty(_SEGMENTS, _SEGMENT)
    segments["base"], segments["slope"] = knots[:-1], np.diff(knots)
    return segments
