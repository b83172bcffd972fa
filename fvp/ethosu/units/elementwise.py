"""Elementwise arithmetic, comparisons and bit operations."""

from collections.abc import Callable

import numpy as np

from fvp.ethosu.errors import NotModelledError
from fvp.ethosu.operations import Elementwise
from fvp.ethosu.operations import ElementwiseMode as Mode
from fvp.ethosu.state import State, Values
from fvp.ethosu.units.output import write_output
from fvp.ethosu.units.scaling import apply_scale, multiply_and_shift

_LONGEST_SHIFT = 63


def _comparison(compare: np.ufunc) -> Callable[[Values, Values], Values]:
    """Return `compare` as the NPU computes it, where true is all ones."""
    return lambda a, b: np.negative(compare(a, b).astype(np.int64))


def _leading_zeros(a: Values) -> Values:
    _, bit_length = np.frexp(a & 0xFFFFFFFF)
    return np.asarray(32 - bit_length, np.int64)


def _divide(a: Values, b: Values) -> Values:
    if not b.all():
        raise NotModelledError("the result of a division by zero is not known")
    return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)))


def _shift_amount(b: Values) -> Values:
    outside = b[(b < 0) | (b > _LONGEST_SHIFT)]
    if outside.size:
        raise NotModelledError(f"the result of a shift by {outside[0]} bits is not known")
    return b


def _shift_left(a: Values, b: Values) -> Values:
    # A longer shift gives the same 32 bits, wrapped or saturated, but would overflow 64.
    return np.asarray(a << np.minimum(_shift_amount(b), 32))


_FUNCTIONS: dict[Mode, Callable[..., Values]] = {
    Mode.MULTIPLY: np.multiply,
    Mode.ADD: np.add,
    Mode.SUBTRACT: np.subtract,
    Mode.MIN: np.minimum,
    Mode.MAX: np.maximum,
    Mode.ABS: np.abs,
    Mode.LEADING_ZEROS: _leading_zeros,
    Mode.SHIFT_LEFT: _shift_left,
    Mode.DIVIDE: _divide,
    Mode.EQUAL: _comparison(np.equal),
    Mode.NOT_EQUAL: _comparison(np.not_equal),
    Mode.GREATER_EQUAL: _comparison(np.greater_equal),
    Mode.GREATER: _comparison(np.greater),
    Mode.AND: np.bitwise_and,
    Mode.OR: np.bitwise_or,
    Mode.XOR: np.bitwise_xor,
    Mode.NOT: np.invert,
    Mode.AND_NOT: lambda a, b: a & ~b,
}


def combine(operation: Elementwise, state: State) -> None:
    """Execute the elementwise `operation` on `state`."""
    mode, shape, operands, shift_rounding, output = operation
    loaded = [state.load(operand.source) for operand in operands]
    state.reserve(shape)
    scaled = [
        apply_scale(values, operand.scale) for values, operand in zip(loaded, operands, strict=True)
    ]
    if mode is Mode.LEAKY_RELU:
        result = np.where(loaded[0] < 0, scaled[1], scaled[0])
    elif mode is Mode.SHIFT_RIGHT:
        amount = _shift_amount(scaled[1])
        result = multiply_and_shift(np.broadcast_to(scaled[0], shape), 1, amount, shift_rounding)
    elif mode is Mode.LOGICAL_SHIFT_RIGHT:
        unsigned = scaled[0] & (1 << operands[0].source.type.bits) - 1
        result = unsigned >> _shift_amount(scaled[1])
    else:
        result = _FUNCTIONS[mode](*scaled)
    write_output(result if result.shape == shape else np.broadcast_to(result, shape), output, state)
