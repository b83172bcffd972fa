"""Comparisons, selections, and operators on truth values and bits."""

import functools
import operator
from collections.abc import Callable

import torch

from harness.operators.rows import INTEGER, MASK, X, overload, pointwise
from harness.traits.operators import Operand, Operator

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_SHIFTS = {"bitwise_left_shift": operator.lshift, "bitwise_right_shift": operator.rshift}
_COUNT = Operand(dtype=torch.int32, low=0, high=6)


def _shifts(values: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Say where a shift has an answer, which C++ gives only for counts within the width."""
    return (counts >= 0) & (counts < torch.iinfo(values.dtype).bits)


def _bitwise(name: str) -> tuple[Operator, ...]:
    function, needs = getattr(torch, name), f"{name} integer_bits"
    return (
        pointwise(name, function, INTEGER, INTEGER, needs=needs),
        overload(f"{name}_scalar", lambda x: function(x, -22), INTEGER, needs=needs),
        overload(
            f"{name}_of_masks",
            lambda x, y: (function(x, y), function(x, True)),
            MASK,
            MASK,
            needs=name,
        ),
    )


def _by_three(name: str, shift: Callable[..., torch.Tensor], needs: str) -> Operator:
    return overload(name, lambda x: shift(x, 3), INTEGER, needs=needs, is_core=False)


OPERATORS = (
    *(pointwise(name, getattr(torch, name), X, X, takes_integers=True) for name in _COMPARISONS),
    # The set of extremes holds zeros, so each is tried on equal operands.
    *(
        overload(f"{name}_scalar", functools.partial(getattr(torch, name), other=0), needs=name)
        for name in _COMPARISONS
    ),
    pointwise("where", lambda x, y, mask: torch.where(mask, x, y), X, X, MASK, takes_integers=True),
    pointwise(
        "masked_fill",
        torch.masked_fill,
        X,
        MASK,
        options={"value": 1},
        takes_integers=True,
        keeps="masked_fill.Scalar",
    ),
    pointwise("logical_and", torch.logical_and, MASK, MASK),
    pointwise("logical_or", torch.logical_or, MASK, MASK),
    pointwise("logical_xor", torch.logical_xor, MASK, MASK),
    pointwise("logical_not", torch.logical_not, MASK),
    *(row for name in _BITWISE for row in _bitwise(name)),
    pointwise("bitwise_not", torch.bitwise_not, INTEGER, needs="bitwise_not integer_bits"),
    overload("bitwise_not_of_mask", torch.bitwise_not, MASK, needs="bitwise_not"),
    *(
        pointwise(name, getattr(torch, name), INTEGER, _COUNT, defined=_shifts, is_core=False)
        for name in _SHIFTS
    ),
    *(_by_three(f"{name}_scalar", getattr(torch, name), "shifts_by_scalar") for name in _SHIFTS),
    *(_by_three(f"{name}_operator", shift, "shift_operators") for name, shift in _SHIFTS.items()),
)
