"""Pointwise arithmetic on two operands."""

import functools

import torch

from harness.operators.rows import POSITIVE, X, aten, overload, pointwise
from harness.traits.operators import Operand

_ALPHA = {"alpha": {"alpha": -3}}
_DIVIDEND = Operand(low=-20, high=30)


def _divides(dividend: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
    """Say where a division has an answer. One of integers may stop the process."""
    if dividend.is_floating_point() or divisor.is_floating_point():
        return torch.ones_like(divisor, dtype=torch.bool)
    overflows = (dividend == torch.iinfo(dividend.dtype).min) & (divisor.double() == -1)
    return (divisor != 0) & ~overflows


def _leaves_remainder(dividend: torch.Tensor, divisor: torch.Tensor) -> torch.Tensor:
    """The same for a remainder. Where the quotient overflows, PyTorch's kernels differ."""
    quotient = dividend.double().nan_to_num(0, 0, 0) / divisor.double()
    overflows = (divisor != 0) & (quotient.abs() > torch.finfo(torch.float32).max)
    return _divides(dividend, divisor) & ~overflows


_division = functools.partial(pointwise, takes_integers=True, defined=_divides)

OPERATORS = (
    pointwise("add", torch.add, X, X, variants=_ALPHA, takes_integers=True),
    pointwise("sub", torch.sub, X, X, with_neighbours=True, variants=_ALPHA, takes_integers=True),
    pointwise("mul", torch.mul, X, X, takes_integers=True),
    pointwise("div", torch.div, X, POSITIVE, takes_integers=True),
    _division(
        "div_floor", functools.partial(torch.div, rounding_mode="floor"), _DIVIDEND, POSITIVE
    ),
    _division(
        "div_trunc", functools.partial(torch.div, rounding_mode="trunc"), _DIVIDEND, POSITIVE
    ),
    _division(
        "floor_divide", torch.floor_divide, _DIVIDEND, POSITIVE, keeps="floor_divide.default"
    ),
    _division("remainder", torch.remainder, X, Operand(low=2, high=4), defined=_leaves_remainder),
    _division(
        "fmod", torch.fmod, X, POSITIVE, defined=_leaves_remainder, needs="fmod declined_by_arm"
    ),
    pointwise("pow_tensor", torch.pow, Operand(low=0.5, high=2), Operand(low=-1, high=2)),
    pointwise(
        "pow",
        torch.pow,
        POSITIVE,
        options={"exponent": 2},
        variants={"cube": {"exponent": 3}, "root": {"exponent": 0.5}, "inverse": {"exponent": -1}},
        takes_integers=True,
    ),
    pointwise("pow_of_scalar", lambda x: 1.5**x),
    pointwise("atan2", torch.atan2, X, X),
    pointwise("maximum", torch.maximum, X, X, takes_integers=True),
    pointwise("minimum", torch.minimum, X, X, takes_integers=True),
    # Arm's integer profile takes it only where the graph itself shows that the base is positive.
    overload(
        "pow_of_positive",
        lambda x, y: torch.pow(x.abs() + 0.5, y),
        *(Operand(low=-1, high=1.5), Operand(low=-1, high=2)),
    ),
    overload("add_scalar", lambda x: aten.add.Scalar(x, 2.5), needs="scalar_overloads"),
    overload("add_scalar_alpha", lambda x: aten.add.Scalar(x, 2.5, -2), needs="scalar_overloads"),
    overload("sub_scalar", lambda x: aten.sub.Scalar(x, 2.5), needs="scalar_overloads"),
    overload("rsub_scalar", lambda x: aten.rsub.Scalar(x, 2.5, -2), keeps="rsub.Scalar"),
    overload("mul_scalar", lambda x: aten.mul.Scalar(x, -2.5), needs="scalar_overloads"),
    overload("div_scalar", lambda x: aten.div.Scalar(x, -2.5), needs="scalar_overloads"),
    overload(
        "div_floor_scalar",
        lambda x: aten.div.Scalar_mode(x, -1.5, rounding_mode="floor"),
        _DIVIDEND,
    ),
    overload("remainder_scalar", lambda x: torch.remainder(x, 2.5), needs="remainder"),
    overload("fmod_scalar", lambda x: torch.fmod(x, 1.25), needs="fmod declined_by_arm"),
)
