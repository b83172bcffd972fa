"""Reads the parts that ExecuTorch's three file formats have in common."""

import math

import numpy as np

from harness.core.values import DTYPE_NAMES, Spec, Value
from harness.programs.flatbuffer import Flatbuffer, FlatbufferTable, FormatError
from harness.programs.program import Quantization

_STRUCT_CODES = {"int64": "q", "bool": "?", "float64": "d"}
_QUANTIZED_DTYPES = ("int8", "uint8", "int16", "uint16", "int32")


def read_spec(table: FlatbufferTable, sizes_field: int, order_field: int) -> Spec:
    """Read a tensor's spec from a table that has the scalar type as its first field."""
    number = table.integer(0, "b")
    shape, order = table.integers(sizes_field, "i"), table.integers(order_field, "B")
    try:
        return Spec(DTYPE_NAMES.get(number, f"number {number}"), shape, order)
    except ValueError as error:
        raise FormatError(f"in one of its tensors, {error}") from None


def read_number(table: FlatbufferTable, dtype: str) -> Value:
    """Read an `Int`, `Bool` or `Double` table as a scalar of `dtype`."""
    number = np.array(table.integer(0, _STRUCT_CODES[dtype]), dtype)
    return Value(Spec(dtype, (), (), "scalar"), number.tobytes())


def read_segments(
    buffer: Flatbuffer, root: FlatbufferTable, field: int, base: int
) -> list[memoryview]:
    """Read a vector of `DataSegment`, whose offsets count from the position `base`."""
    segments = []
    for segment in root.tables(field):
        size = segment.integer(1, "Q")
        # An empty segment at the end may start in padding that was never written.
        segments.append(buffer.view(base + segment.integer(0, "Q") if size else 0, size))
    return segments


def segment_at(segments: list[memoryview], index: int) -> memoryview:
    """Return one of `segments`. Raises FormatError if there is none at `index`."""
    if index >= len(segments):
        raise FormatError("it refers to data that it does not hold")
    return segments[index]


def quantization_of(
    scale: object, zero_point: object, dtype: str | None, low: object = None, high: object = None
) -> Quantization | None:
    """Return the quantization that a program's numbers describe, or None if they describe none.

    Without `low` and `high`, the range is that of `dtype`.
    """
    if dtype is None or dtype not in _QUANTIZED_DTYPES:
        return None
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    if not (isinstance(zero_point, int) and isinstance(low, int) and isinstance(high, int)):
        return None
    if not (isinstance(scale, float | int) and 0 < scale < math.inf):
        return None
    if not limits.min <= low < high <= limits.max:
        return None
    return Quantization(float(scale), zero_point, dtype, low, high)
