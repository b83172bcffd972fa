"""Branches and loops by themselves. The traits place every other operator within them.

These are in integers, since `prepare_pt2e` quantizes no branch and no loop's body.
"""

import torch

from harness.operators.rows import INTEGER, overload
from harness.traits.operators import Operand

Tensors = tuple[torch.Tensor, ...]

_END = Operand(lambda shape: (), dtype=torch.int32, low=1, high=6)


def _cond(x: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> object:
    # One of the two takes each branch, unless the ends are equal.
    pairs = ((low, high), (high, low))
    return [torch.cond(a < b, lambda y: y + y, lambda y: y - y * y, (x,)) for a, b in pairs]


def _while_loop(x: torch.Tensor, low: torch.Tensor, high: torch.Tensor) -> object:
    def turn(y: torch.Tensor, count: torch.Tensor, end: torch.Tensor) -> Tensors:
        return y + y, count + count, end - count

    carried = (x, low, high + high)
    return torch.while_loop(lambda y, count, end: count < end, turn, carried)  # type: ignore[no-untyped-call]


OPERATORS = (
    overload("cond", _cond, INTEGER, _END, _END, needs="cond integer_control_flow"),
    overload(
        "while_loop", _while_loop, INTEGER, _END, _END, needs="while_loop integer_control_flow"
    ),
)
