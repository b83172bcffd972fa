"""Finds outputs that depend on something that PyTorch leaves undefined.

A few operators have several right answers for some inputs, of which eager PyTorch gives one. The
graph is run again with another right answer from each of them. If its outputs then change, no
device can be held to them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.node import map_aggregate

from harness.graphs.fx import calls, family
from harness.graphs.model import Arguments
from harness.graphs.tensors import cloned, leaves, to_values
from harness.references.references import functional
from harness.references.traced import named_arguments

# Takes an operator, its arguments by name and its result, and returns another right result.
Alternative = Callable[[Callable[..., Any], dict[str, Any], Any], Any]


def _cast(call: Callable[..., Any], given: dict[str, Any], result: torch.Tensor) -> Any:
    source, limits = given.get("src", given["self"]).double().trunc(), torch.iinfo(result.dtype)
    fits = (source >= limits.min) & (source < limits.max + 1.0)
    # PyTorch has little arithmetic for uint16.
    return torch.where(fits, result.long(), ~result.long()).to(result.dtype)


def _index_put(call: Callable[..., Any], given: dict[str, Any], result: torch.Tensor) -> Any:
    indices = given["indices"]
    if given["accumulate"] or any(own is not None and own.itemsize == 1 for own in indices):
        return result
    # The same writes in the opposite order.
    places = torch.ops.aten.index(torch.arange(result.numel()).reshape(result.shape), indices)
    values = given["values"].expand(places.shape).flatten().flip(0).to(result.dtype)
    written = result.flatten().index_put((places.flatten().flip(0),), values)
    return written.reshape(result.shape)


def _scatter(call: Callable[..., Any], given: dict[str, Any], result: torch.Tensor) -> Any:
    axis, index = given["dim"], given["index"]
    if "reduce" in given or not isinstance(source := given.get("src"), torch.Tensor):
        return result
    source = source[tuple(map(slice, index.shape))]
    return call(given["self"], axis, index.flip(axis), source.flip(axis))


def _index_copy(call: Callable[..., Any], given: dict[str, Any], result: torch.Tensor) -> Any:
    axis = given["dim"]
    return call(given["self"], axis, given["index"].flip(0), given["source"].flip(axis))


def _ordering(call: Callable[..., Any], given: dict[str, Any], result: Any) -> Any:
    source, axis = given.pop("self"), given.get("dim")
    if given.get("stable") or axis is None or not source.dim():
        return result
    last, other = source.shape[axis] - 1, call(source.flip(axis), **given)
    # The values stay, and each tie goes to the other end.
    return last - other if isinstance(other, torch.Tensor) else (result[0], last - other[1])


def _empty(call: Callable[..., Any], given: dict[str, Any], result: torch.Tensor) -> Any:
    return torch.ones_like(result)


_CAST = "a float is cast to an integer dtype that cannot hold it"
_WRITE = "several values are written to one index"
_TIE = "equal values are put in order"
_EMPTY = "memory is read that was never written"
_UNDEFINED: dict[str, tuple[Alternative, str]] = {
    **dict.fromkeys(("to", "_to", "type_as", "copy"), (_cast, _CAST)),
    "index_put": (_index_put, _WRITE),
    "scatter": (_scatter, _WRITE),
    "index": (_index_copy, _WRITE),
    **dict.fromkeys(("topk", "sort", "argsort", "kthvalue", "median"), (_ordering, _TIE)),
    **dict.fromkeys(("empty", "empty_like", "new_empty", "empty_strided"), (_empty, _EMPTY)),
}


def _cause(node: Node) -> str | None:
    """Say what could be undefined about a node's result, whatever its operands hold."""
    if (name := family(node)) not in _UNDEFINED or not hasattr(node.target, "_schema"):
        return None
    alternative, cause = _UNDEFINED[name]
    given = named_arguments(node)
    if alternative is _index_copy and "source" not in given:
        # `index_copy` and `index` have one family name.
        return None
    if alternative is _cast:
        source, result = given.get("src", given["self"]).meta["val"], node.meta["val"]
        is_integer = not (result.is_floating_point() or result.is_complex())
        if not (source.is_floating_point() and is_integer and result.dtype is not torch.bool):
            return None
    return cause


class _Run(Interpreter):
    """Runs a graph, with the other right answer wherever the `cause` applies."""

    def __init__(self, module: GraphModule, cause: str | None) -> None:
        super().__init__(module)
        self._cause = cause

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        if isinstance(result, GraphModule):
            return lambda *operands: _Run(result, self._cause).run(*operands)
        if node.op != "call_function" or (cause := _cause(node)) is None:
            return result
        if cause != self._cause:
            return result.zero_() if cause == _EMPTY else result
        given: Any = map_aggregate(
            named_arguments(node), lambda own: self.env[own] if isinstance(own, Node) else own
        )
        assert callable(node.target)
        return _UNDEFINED[family(node)][0](node.target, dict(given), result)


class UndefinedAnswers:
    """Tells whether an exported method's outputs are defined for given arguments."""

    def __init__(self, exported: ExportedProgram) -> None:
        causes = filter(None, map(_cause, calls(exported.graph_module)))
        self._causes = list(dict.fromkeys(causes))
        self._program = functional(exported) if self._causes else None

    def cause(self, arguments: Arguments) -> str | None:
        """Return why the outputs for `arguments` are undefined, or None if they are defined."""
        if not self._causes:
            return None
        usual = self._outputs(arguments, None)
        return next((own for own in self._causes if self._outputs(arguments, own) != usual), None)

    def _outputs(self, arguments: Arguments, cause: str | None) -> object:
        program = self._program
        assert program is not None
        stored, given = {**program.state_dict, **program.constants}, iter(leaves(cloned(arguments)))
        inputs = [
            next(given) if spec.target is None else stored[spec.target]
            for spec in program.graph_signature.input_specs
        ]
        with torch.no_grad():
            outputs = _Run(program.graph_module, cause).run(*inputs, enable_io_processing=False)
        return to_values(list(outputs))
