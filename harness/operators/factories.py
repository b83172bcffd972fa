"""Operators that make a tensor. Each result meets an input, so that the program has one."""

import torch

from harness.operators.rows import X, aten, overload
from harness.traits.operators import Operand

_meets = torch.maximum

OPERATORS = (
    overload("full", lambda x: _meets(x, torch.full((5, 7), 0.5))),
    overload("full_like", lambda x: _meets(x, torch.full_like(x, 0.5))),
    overload("ones", lambda x: _meets(x, torch.ones(5, 7)), keeps="ones.default"),
    overload("zeros", lambda x: _meets(x, torch.zeros(5, 7)), keeps="zeros.default"),
    overload("scalar_tensor", lambda x: _meets(x, torch.scalar_tensor(0.5))),
    overload("arange", lambda x: _meets(x, torch.arange(-1, 2.5, 0.5))),
    overload(
        "arange_from_zero",
        lambda x: _meets(x, torch.arange(7.0)),
        Operand(high=8),
        keeps="arange.default",
    ),
    overload("eye", lambda x: x + torch.eye(7), shape=(2, 7, 7)),
    overload("linspace", lambda x: _meets(x, torch.linspace(-1, 2, 7))),
    overload("fill", lambda x: _meets(x, aten.fill.Scalar(x, 0.5)), keeps="fill.Scalar"),
    overload("fill_tensor", aten.fill.Tensor, X, Operand(lambda shape: ()), keeps="fill.Tensor"),
    overload(
        "lift_fresh_copy",
        lambda x: _meets(x, torch.tensor([0.5])),
        keeps="lift_fresh_copy.default",
    ),
)
