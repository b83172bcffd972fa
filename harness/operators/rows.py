"""Short ways to write the operands and operators that several families share."""

from collections.abc import Callable
from typing import Any

import torch

from harness.traits.operators import Operand, Operator, Shape

aten: Any = torch.ops.aten

X = Operand()
POSITIVE = Operand(low=0.5, high=4)
INTEGER = Operand(dtype=torch.int32, low=-100, high=100)
MASK = Operand(dtype=torch.bool, low=0, high=1)


def pointwise(
    name: str, function: Callable[..., Any], *operands: Operand, **options: Any
) -> Operator:
    """Describe an operator that computes each element by itself. By default it has one operand."""
    return Operator(name, function, operands or (X,), is_pointwise=True, **options)


def overload(
    name: str, function: Callable[..., Any], *operands: Operand, **options: Any
) -> Operator:
    """Describe a call that only serves to reach a further overload or kernel."""
    return Operator(name, function, operands or (X,), takes_traits=False, **options)


def weight(shape: Callable[[Shape], Shape], low: float = -1, high: float = 1) -> Operand:
    """Describe a parameter, whose shape follows from that of the first operand."""
    return Operand(shape, low=low, high=high, is_weight=True)


def per_channel(low: float = -1, high: float = 1) -> Operand:
    """Describe a parameter with one value for each channel."""
    return weight(lambda shape: shape[1:2], low, high)


def from_rank(lowest: int) -> tuple[int, ...]:
    """Return the ranks from `lowest` to 5."""
    return tuple(range(lowest, 6))


def at_least(size: int, axes: int = 1) -> Callable[[Shape], Shape]:
    """Return a `fit` that makes each of the last `axes` sizes at least `size`."""
    return lambda shape: (*shape[:-axes], *(max(own, size) for own in shape[-axes:]))
