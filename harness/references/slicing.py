"""Bounds a large operator slice by slice, so that its float64 temporaries stay small."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from harness.graphs.fx import family
from harness.references.traced import OperatorCall, Traced, named_arguments

_ELEMENTS_IN_A_SLICE = 2**18
# For each matrix product, the position of the factor that every column of the result needs whole.
_LEFT_FACTOR = {"mm": 0, "addmm": 1}

# A smaller call, the part of the whole result that it gives, and where that is in its own result.
_Slice = tuple[OperatorCall, Any, Any]


def in_slices(
    call: OperatorCall, native: Any, evaluate: Callable[[OperatorCall, Any], tuple[Any, Any]]
) -> tuple[Any, Any]:
    """Return what `evaluate` does for `call` and its result: the float64 values and their bound.

    An elementwise operator is sliced along its longest axis, a softmax along the longest of its
    other axes, a matrix product by columns, and a convolution or an average pool by images or rows.
    Any other operator is evaluated whole.
    """
    if not isinstance(native, torch.Tensor) or native.numel() == 0:
        return evaluate(call, native)
    wide = error = None
    for part, place, kept in _slices(call, native):
        values, errors = evaluate(part, native[place])
        wide = values.new_empty(native.shape) if wide is None else wide
        wide[place] = values[kept]
        if errors is not None:
            error = errors.new_zeros(native.shape) if error is None else error
            error[place] = errors[kept]
    return evaluate(call, native) if wide is None else (wide, error)


def _slices(call: OperatorCall, native: torch.Tensor) -> Iterator[_Slice]:
    """Yield the slices of a call, or nothing if it is small or cannot be sliced."""
    name, whole = family(call.node), None
    if name in ("convolution", "avg_pool2d"):
        yield from _window_slices(call, native)
        return
    tensors = [x.native for x in call.operands if isinstance(x.native, torch.Tensor)]
    count = max((tensor.numel() for tensor in tensors), default=0) // _ELEMENTS_IN_A_SLICE
    if count < 2:
        return
    if torch.Tag.pointwise in getattr(call.node.target, "tags", ()):
        axis = native.shape.index(max(native.shape)) - native.dim()
    elif name == "_softmax" and native.dim() > 1:
        axes = (own for own in range(-native.dim(), 0) if (own - call.args[1]) % native.dim())
        axis = max(axes, key=lambda own: native.shape[own])
    elif name in _LEFT_FACTOR and len(call.operands) == len(call.args):
        axis, whole = -1, call.args[_LEFT_FACTOR[name]]
    else:
        return
    size = native.shape[axis]
    length = max(size // count, 1)
    for start in range(0, size, length):
        place = _along(axis, start, start + length)
        part = call.with_operands(lambda x: x if x is whole else _sliced(x, axis, size, place))  # noqa: B023
        yield part, place, ...


def _window_slices(call: OperatorCall, native: torch.Tensor) -> Iterator[_Slice]:
    """Slice a convolution or a pool along the batch or a spatial axis, whichever is longest.

    A slice keeps the call's padding, which is wrong at a cut. So it reads further rows, and the
    results that the padding at a cut has reached are dropped.
    """
    image, given = call.args[0], named_arguments(call.node)
    count = max(image.native.numel(), native.numel()) // _ELEMENTS_IN_A_SLICE
    weight = call.args[1] if "weight" in given else None
    if count < 2 or given.get("transposed") or image is weight:
        return
    kernel = given["kernel_size"] if weight is None else weight.native.shape[2:]
    lists = (kernel, given["stride"] or kernel, given["padding"], given.get("dilation", [1]))
    if not all(isinstance(number, int) for own in lists for number in own):
        return
    batch = -native.dim()
    spatial = range(-2 if weight is None else batch + 2, 0)
    axis = max([batch, *spatial], key=lambda own: native.shape[own])
    stride, padding, window = 1, 0, 1
    if axis != batch:
        # A list of one number stands for every axis.
        taps, stride, padding, dilation = (own[max(axis, -len(own))] for own in lists)
        window = dilation * (taps - 1) + 1
    size, rows = native.shape[axis], image.native.shape[axis]
    length = max(size // count, window)
    for start in range(0, size, length):
        stop = min(start + length, size)
        first = max(min(start * stride - padding, rows - 1) // stride, 0)
        read = _along(axis, first * stride, (stop - 1) * stride + window)
        part = call.with_operands(lambda x: _sliced(x, axis, rows, read) if x is image else x)  # noqa: B023
        part.inputs_per_result = image.native.numel() / native.numel()
        yield part, _along(axis, start, stop), _along(axis, start - first, stop - first)


def _along(axis: int, start: int, stop: int) -> tuple[Any, ...]:
    """Return the index of `start:stop` on an `axis` that counts from the last."""
    return (..., slice(start, stop), *[slice(None)] * (-axis - 1))


def _sliced(operand: Traced, axis: int, size: int, place: tuple[Any, ...]) -> Traced:
    """Return the operand at `place`, or whole if it is broadcast along `axis`."""
    shape = getattr(operand.native, "shape", ())
    if len(shape) < -axis or shape[axis] != size:
        return operand
    return operand.moved(lambda tensor: tensor[place])
