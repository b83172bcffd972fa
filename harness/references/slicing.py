"""Bounds a large operator slice by slice, so that its float64 temporaries stay small."""

from collections.abc import Callable
from typing import Any

import torch

from harness.graphs.fx import family
from harness.references.traced import OperatorCall, Traced

_ELEMENTS_IN_A_SLICE = 2**18
# For each matrix product, the position of the factor that every column of the result needs whole.
_LEFT_FACTOR = {"mm": 0, "addmm": 1}


def in_slices(
    call: OperatorCall, native: Any, evaluate: Callable[[OperatorCall, Any], tuple[Any, Any]]
) -> tuple[Any, Any]:
    """Return what `evaluate` does for `call` and its result: the float64 values and their bound.

    An elementwise operator is sliced along its longest axis, and a matrix product by columns. Any
    other operator is evaluated whole.
    """
    tensors = [x.native for x in call.operands if isinstance(x.native, torch.Tensor)]
    count = max((tensor.numel() for tensor in tensors), default=0) // _ELEMENTS_IN_A_SLICE
    if count < 2 or not isinstance(native, torch.Tensor) or native.numel() == 0:
        return evaluate(call, native)
    name, whole = family(call.node), None
    if torch.Tag.pointwise in getattr(call.node.target, "tags", ()):
        axis = native.shape.index(max(native.shape)) - native.dim()
    elif name in _LEFT_FACTOR and len(call.operands) == len(call.args):
        axis, whole = -1, call.args[_LEFT_FACTOR[name]]
    else:
        return evaluate(call, native)

    size = native.shape[axis]
    length = max(size // count, 1)
    wide = error = None
    for start in range(0, size, length):
        place: Any = (..., slice(start, start + length), *[slice(None)] * (-axis - 1))
        part = call.with_operands(lambda x: x if x is whole else _sliced(x, axis, size, place))  # noqa: B023
        values, errors = evaluate(part, native[place])
        wide = values.new_empty(native.shape) if wide is None else wide
        wide[place] = values
        if errors is not None:
            error = errors.new_zeros(native.shape) if error is None else error
            error[place] = errors
    return wide, error


def _sliced(operand: Traced, axis: int, size: int, place: tuple[Any, ...]) -> Traced:
    """Return the operand at `place`, or whole if it is broadcast along `axis`."""
    shape = getattr(operand.native, "shape", ())
    if len(shape) < -axis or shape[axis] != size:
        return operand
    return operand.moved(lambda tensor: tensor[place])
