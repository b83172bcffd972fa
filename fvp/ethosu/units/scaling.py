"""Fixed-point scaling, exact at any width, in each of the NPUs' rounding modes."""

from typing import Any

import numpy as np

from fvp.ethosu.errors import StreamError
from fvp.ethosu.memory import Memory
from fvp.ethosu.operations import ChannelScales, Rounding, Scale
from fvp.ethosu.state import Values

RECORD_BYTES = 10
_SHIFT_BYTE_MASK = 0x3F
# Products below this leave room in 64 bits for any rounding term.
_SAFE_PRODUCT = 1 << 61


def apply_scale(values: Values, scale: Scale) -> Values:
    """Return `values` times `scale`, rounded."""
    if scale.multiplier == 1 << scale.shift and scale.shift <= 31 - scale.double_rounding_point:
        return values
    return multiply_and_shift(values, *scale)


def apply_channel_scales(values: Values, scales: ChannelScales, memory: Memory) -> Values:
    """Add each channel's bias to `values` and scale it, by the records `scales` in `memory`."""
    records = np.empty((values.shape[2], RECORD_BYTES), np.int64)
    for core, span in enumerate(scales.records):
        share = records[core :: len(scales.records)]
        if span.length < share.size:
            raise StreamError(
                f"{span.length} bytes of scales are too few for {len(share)} channels"
            )
        share[...] = np.frombuffer(memory.read(span), np.uint8, share.size).reshape(share.shape)
    shift_byte = scales.bias_bytes + (scales.multiplier_bits + 7) // 8
    bias = wrap(_little_endian(records[:, : scales.bias_bytes]), 8 * scales.bias_bytes)
    multiplier = _little_endian(records[:, scales.bias_bytes : shift_byte])
    multiplier &= (1 << scales.multiplier_bits) - 1
    shift = records[:, shift_byte] & _SHIFT_BYTE_MASK
    return multiply_and_shift(
        values + bias, multiplier, shift, scales.rounding, scales.double_rounding_point
    )


def multiply_and_shift(
    values: Values,
    multiplier: Values | int,
    shift: Values | int,
    rounding: Rounding,
    double_rounding_point: int = 0,
) -> Values:
    """Return `values * multiplier / 2**shift`, rounded. The multiplier is never negative."""
    largest = multiplier if isinstance(multiplier, int) else int(multiplier.max())
    longest = shift if isinstance(shift, int) else int(shift.max())
    if int(np.abs(values).max()) * largest < _SAFE_PRODUCT and longest < 63:
        product = values * multiplier
        product += _rounding_term(values, shift, longest, rounding, double_rounding_point)
        product >>= shift
        return product
    wide_shift = shift if isinstance(shift, int) else shift.astype(object)
    wide = values.astype(object)
    term = _rounding_term(wide, wide_shift, longest, rounding, double_rounding_point)
    exact = (wide * multiplier + term) >> wide_shift
    # What is cut off here lies far outside every output type.
    return np.asarray(np.clip(exact, -(1 << 62), 1 << 62), np.int64)


def wrap(values: Values, bits: int) -> Values:
    """Keep the low bits, as a signed number."""
    return values << 64 - bits >> 64 - bits


def _rounding_term(values: Any, shift: Any, longest: int, rounding: Rounding, point: int) -> Any:
    """Return what to add before shifting right, for 64-bit and unbounded integers alike."""
    half = 1 << shift >> 1
    match rounding:
        case Rounding.NATURAL:
            return half
        case Rounding.DOWNWARDS:
            return 0
        case Rounding.TOWARDS_ZERO:
            return (values < 0).astype(values.dtype) * ((1 << shift) - 1)
        case Rounding.SYMMETRIC:
            return half - ((values < 0) & (shift > 0)).astype(values.dtype)
    # TFLite rounds once at bit 31 and again at the end; this term has the same effect.
    first_shift = 31 - point
    if longest <= first_shift:
        return half
    nudge = (shift > first_shift) * (1 << first_shift >> 1)
    if rounding is Rounding.DOUBLE_ASYMMETRIC:
        return half + nudge
    return half + np.where(values < 0, -nudge, nudge).astype(values.dtype, copy=False)


def _little_endian(columns: Values) -> Values:
    return np.asarray((columns << 8 * np.arange(columns.shape[1])).sum(axis=1))
