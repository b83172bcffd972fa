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


@dataclass(frozen=True, eq=False)
class Traced:
    """A node's result. For an operator with several results, each field holds them all."""

    # In the graph's own dtypes. It settles whatever is discrete: indices, masks, quantized values.
    native: Any
    wide: Any
    # None where the value is exact. Of a quantized value, in steps.
    error: Any = None


class OperatorCall:
    """One call of an operator, which can be repeated with other operands."""

    def __init__(self, node: Node, arguments: tuple[Any, Any]) -> None:
        self.node = node
        self.args = arguments[0]
        self._arguments = arguments
        found: dict[int, Traced] = {}
        self._map(lambda operand: found.setdefault(id(operand), operand), lambda constant: constant)
        self.operands = list(found.values())
        pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        self.mixes_elements = not pointwise and family(node) not in operator_classes.UNROUNDED

    def native(self) -> Any:
        """Call the operator in the graph's own dtypes, and return its result."""
        arguments = self._map(lambda operand: operand.native, lambda constant: constant)
        dtypes = {getattr(operand.native, "dtype", None) for operand in self.operands}
        if family(self.node) not in operator_classes.CONTRACTIONS or len(dtypes) == 1:
            return self._invoke(arguments)
        # ATen takes a bias of any dtype. oneDNN, which some processors choose, does not.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return self._invoke(arguments)

    def wide(self, changed: dict[Traced, Any] | None = None) -> Any:
        """Call the operator in float64. `changed` gives other values for some of its operands."""
        values = {id(operand): value for operand, value in (changed or {}).items()}
        arguments = self._map(lambda operand: values.get(id(operand), operand.wide), _widen_dtype)
        previous = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return widen(self._invoke(arguments))
        finally:
            torch.set_default_dtype(previous)

    def with_positional(self, changed: dict[int, Any]) -> torch.Tensor:
        """Call the operator on float64 operands, with the arguments at some positions `changed`."""
        args, kwargs = self._map(lambda operand: operand.wide, _widen_dtype)
        result: torch.Tensor = self._invoke(
            ([changed.get(position, arg) for position, arg in enumerate(args)], kwargs)
        )
        return result

    def _map(self, traced: Callable[[Traced], Any], constant: Callable[[Any], Any]) -> Any:
        return map_aggregate(
            self._arguments,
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


def without_error(value: Any) -> Traced:
    """Return `value` as a Traced that is exact."""
    return Traced(value, widen(value))
