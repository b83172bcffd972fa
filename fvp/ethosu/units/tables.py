"""Activation tables: direct for 8-bit input, interpolated for 16-bit input."""

import numpy as np

from fvp.ethosu.memory import Memory, dtype_of
from fvp.ethosu.operations import ON_CHIP, ElementType, Span, Table
from fvp.ethosu.state import Values

_FRACTION_BITS = 7
_SEGMENTS = 512
_SEGMENT = np.dtype([("base", "<i2"), ("slope", "<i2")])


def table_bytes(index: ElementType, entry: ElementType) -> int:
    return 256 * entry.bits // 8 if index.bits == 8 else _SEGMENTS * _SEGMENT.itemsize


def look_up(values: Values, table: Table, memory: Memory) -> Values:
    """`values` must already lie in the range of the table's input type."""
    data = memory.read(Span(ON_CHIP, table.address, table_bytes(table.input, table.output)))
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
