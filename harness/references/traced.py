"""A graph's values in their own dtype and in float64 side by side, and calls on either."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from harness.graphs import operator_classes
from harness.graphs.fx import family
from harness.graphs.tensors import map_tensors


@dataclass(frozen=True)
class Arithmetic:
    """How a device's floats depart from what the graph says. `Backend` describes each field."""

    computes_in_half: bool = False
    tanh_from_exponentials: bool = False


@dataclass(frozen=True, eq=False)
class Traced:
    """A node's result. For an operator with several results, each field holds them all.

    Whatever follows from `native` is computed when it is asked for, so that a model's weights are
    never all in float64 at once.

    Attributes:
        native: The result in the graph's own dtypes. It settles whatever is discrete: indices,
            masks and quantized values.
        float64: The result in float64, or None if that equals `native`.
        bound: The most that rounding could move each element, in steps if it is quantized. A
            number is a share of each element's size. None means that the result is exact.
        reruns: The result in further runs that round otherwise. Empty if they all give `native`.
    """

    native: Any
    float64: Any = None
    bound: Any = None
    reruns: tuple[Any, ...] = ()

    @property
    def wide(self) -> Any:
        """The result, with its inexact tensors in float64."""
        return widen(self.native) if self.float64 is None else self.float64

    @property
    def error(self) -> Any:
        """The bound of each element, or None if the result is exact."""
        return self.bound * self.wide.abs() if isinstance(self.bound, float) else self.bound

    def moved(self, move: Callable[[Any], Any]) -> "Traced":
        """Return the result of a function that only picks or rearranges elements."""
        is_stored = not (self.bound is None or isinstance(self.bound, float))
        return Traced(
            move(self.native),
            None if self.float64 is None else move(self.float64),
            move(self.bound) if is_stored else self.bound,
            tuple(map(move, self.reruns)),
        )


class OperatorCall:
    """One call of an operator, which can be repeated with other operands."""

    def __init__(self, node: Node, arguments: tuple[Any, Any]) -> None:
        self.node = node
        self.args = arguments[0]
        self._arguments = arguments
        # Of a slice that reads more than its share of the input: the ratio in the whole call.
        self.inputs_per_result: float | None = None
        found: dict[int, Traced] = {}
        self._map(lambda operand: found.setdefault(id(operand), operand), lambda constant: constant)
        self.operands = list(found.values())
        pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        self.mixes_elements = not pointwise and family(node) not in operator_classes.UNROUNDED

    def native(self, changed: dict[Traced, Any] | None = None) -> Any:
        """Call the operator in the graph's own dtypes. `changed` replaces some of its operands."""
        values = changed or {}
        arguments = self._map(lambda x: values.get(x, x.native), lambda constant: constant)
        dtypes = {getattr(operand.native, "dtype", None) for operand in self.operands}
        if family(self.node) not in operator_classes.CONTRACTIONS or len(dtypes) == 1:
            return self._invoke(arguments)
        # ATen takes a bias of any dtype. oneDNN, which some processors choose, does not.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return self._invoke(arguments)

    def wide(self, changed: dict[Traced, Any] | None = None) -> Any:
        """Call the operator in float64. `changed` gives other values for some of its operands."""
        values = dict(changed or {})
        values |= {operand: operand.wide for operand in self.operands if operand not in values}
        arguments = self._map(values.__getitem__, _widen_dtype)
        previous = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return widen(self._invoke(arguments))
        finally:
            torch.set_default_dtype(previous)

    def with_positional(self, changed: dict[int, Any]) -> torch.Tensor:
        """Call the operator with `changed` at the positions of all its tensor operands."""
        args = [changed.get(position, arg) for position, arg in enumerate(self.args)]
        result: torch.Tensor = self._invoke(
            self._map(lambda operand: operand.wide, _widen_dtype, (args, self._arguments[1]))
        )
        return result

    def with_operands(self, change: Callable[[Traced], Traced]) -> "OperatorCall":
        """Return the same call, with what `change` makes of each operand."""
        changed = {operand: change(operand) for operand in self.operands}
        return OperatorCall(self.node, self._map(changed.__getitem__, lambda constant: constant))

    def _map(
        self, traced: Callable[[Traced], Any], constant: Callable[[Any], Any], arguments: Any = None
    ) -> Any:
        return map_aggregate(
            arguments or self._arguments,
            lambda argument: (
                traced(argument) if isinstance(argument, Traced) else constant(argument)
            ),
        )

    def _invoke(self, arguments: Any) -> Any:
        assert callable(self.node.target)
        return self.node.target(*arguments[0], **arguments[1])


def named_arguments(node: Node) -> dict[str, Any]:
    """Return the arguments of an operator's call by their names in its schema, with defaults."""
    parameters = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def is_inexact(value: object) -> bool:
    """Return whether `value` is a Python float, or a floating-point or complex tensor."""
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float)


def _widen_dtype(value: Any) -> Any:
    if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
        return torch.complex128 if value.is_complex else torch.float64
    return value


def widen(value: Any) -> Any:
    """Cast the inexact tensors in `value` to float64 or complex128."""
    return map_tensors(lambda tensor: tensor.detach().to(_widen_dtype(tensor.dtype)), value)
