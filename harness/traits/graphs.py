"""The graphs that an operator is placed in. Each takes a call of it, and the call's inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan

Tensors = tuple[torch.Tensor, ...]
OperatorCall = Callable[..., Tensors]

_TURNS = 3


def between(call: OperatorCall, *inputs: torch.Tensor) -> Tensors:
    """Double the first input before the call, and each result after it."""
    return tuple(result + result for result in call(inputs[0] + inputs[0], *inputs[1:]))


def returned(call: OperatorCall, *inputs: torch.Tensor) -> Tensors:
    """Return the inputs as well."""
    return (*call(*inputs), *inputs)


def twice(call: OperatorCall, *inputs: torch.Tensor) -> Tensors:
    """Make the call twice on the same inputs."""
    return (*call(*inputs), *call(*inputs))


def aliases(call: OperatorCall, *inputs: torch.Tensor) -> Tensors:
    """Return the first result again, and a view of it."""
    results = call(*inputs)
    return (*results, results[0], results[0].unsqueeze(0))


def in_place(call: OperatorCall, *inputs: torch.Tensor) -> Tensors:
    """Overwrite the first input once the call has read it, with the result if that fits."""
    results, first = call(*inputs), inputs[0]
    if (results[0].shape, results[0].dtype) == (first.shape, first.dtype):
        first.copy_(results[0].clone())
    else:
        first.add_(True)
    return results


@dataclass(frozen=True)
class ControlFlow:
    """A graph with control flow.

    Attributes:
        function: Takes the call, its inputs, other inputs like them, and two switches.
        feature: What a target needs to run it.
    """

    function: Callable[[OperatorCall, Tensors, Tensors, Tensors], Tensors]
    feature: str


def _fresh(results: Tensors) -> Tensors:
    # A branch may return no view of its operands, and both must agree on strides.
    return tuple(result.clone(memory_format=torch.contiguous_format) for result in results)


def _cond(switch: torch.Tensor, first: Callable[[], Tensors], second: Callable[[], Tensors]) -> Any:
    # Python's own `if` gives a reference that owes nothing to the operator under test.
    if not torch.compiler.is_compiling():
        return first() if switch > 0 else second()
    return torch.cond(switch > 0, first, second, ())


def _branch(call: OperatorCall, inputs: Tensors, others: Tensors, switches: Tensors) -> Tensors:
    return tuple(_cond(switches[0], lambda: _fresh(call(*inputs)), lambda: _fresh(call(*others))))


def _nested(call: OperatorCall, inputs: Tensors, others: Tensors, switches: Tensors) -> Tensors:
    # Each level keeps a result while the next runs, so that memory which is shared too soon shows.
    def inner() -> Tensors:
        return (*_fresh(call(*others)), *_branch(call, inputs, others, switches[1:]))

    def plain() -> Tensors:
        return _fresh(call(*inputs) * 2)

    return (*call(*inputs), *_cond(switches[0], inner, plain))


def _loop(call: OperatorCall, inputs: Tensors, others: Tensors, switches: Tensors) -> Tensors:
    def goes_on(count: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
        return (count < _TURNS - 0.5).squeeze()

    def turn(count: torch.Tensor, total: torch.Tensor) -> Tensors:
        return count + 1, total + call(*others)[0]

    carried: Tensors = (switches[0], *_fresh(call(*inputs)[:1]))
    if torch.compiler.is_compiling():
        return tuple(torch.while_loop(goes_on, turn, carried))[1:]  # type: ignore[no-untyped-call]
    while carried[0] < _TURNS - 0.5:
        carried = turn(*carried)
    return carried[1:]


def _map(call: OperatorCall, inputs: Tensors, others: Tensors, switches: Tensors) -> Tensors:
    def row(first: torch.Tensor) -> torch.Tensor:
        return _fresh(call(first, *inputs[1:]))[0]

    rows = torch.stack([inputs[0], others[0]])
    if torch.compiler.is_compiling():
        return (map_rows(row, rows),)  # type: ignore[arg-type]
    return (torch.stack(list(map(row, rows))),)


def _scan(call: OperatorCall, inputs: Tensors, others: Tensors, switches: Tensors) -> Tensors:
    def step(total: torch.Tensor, first: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return total + call(first, *inputs[1:])[0], total.clone()

    total, rows = _fresh(call(*others))[0], torch.stack([inputs[0], others[0]])
    if torch.compiler.is_compiling():
        return tuple(scan(step, total, rows))
    history = []
    for first in rows:
        total, before = step(total, first)
        history.append(before)
    return total, torch.stack(history)


BRANCH = ControlFlow(_branch, "cond")
NESTED_BRANCHES = ControlFlow(_nested, "cond")
LOOP = ControlFlow(_loop, "while_loop")
MAP = ControlFlow(_map, "map")
SCAN = ControlFlow(_scan, "scan")
