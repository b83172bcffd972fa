"""Finds the operators of a source graph that reach the delegates only as their parts.

A lowered node belongs to the source call that `fx.source_call` names. Some passes make nodes that
name none, and such a node could be part of any call.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from harness.graphs import fx
from harness.graphs.reached import OperatorUse, delegated_calls, operand_dtype, quantized_dtype


@dataclass(frozen=True)
class SourceCall:
    """One operator call of a method, as it was first exported.

    Attributes:
        operator: Its name.
        origin: What `fx.source_call` says of it, and of its parts.
        dtype: That of its first tensor operand.
        in_control_flow: Whether it is within a branch or a loop.
        is_needed: Whether it is on a path from an input to an output, so that no pass can work it
            out beforehand or drop it as unused.
    """

    operator: str
    origin: tuple[str, str]
    dtype: str | None
    in_control_flow: bool
    is_needed: bool


def source_calls(exported: ExportedProgram) -> list[SourceCall]:
    """Return the computations of `exported`, which no pass may have touched."""
    module, specs = exported.graph_module, exported.graph_signature.input_specs
    inputs = {spec.arg.name for spec in specs if spec.kind is InputKind.USER_INPUT}
    needed = _between_inputs_and_outputs(module, inputs)
    return [
        SourceCall(
            fx.operator_name(node.target),
            fx.source_call(node),
            operand_dtype(node),
            node.graph is not module.graph,
            node in needed,
        )
        for node in fx.calls(module)
        if fx.is_computation(fx.operator_name(node.target))
    ]


def decomposed_uses(source: Sequence[SourceCall], lowered: GraphModule) -> Iterator[OperatorUse]:
    """Yield the `source` calls that have a part in a delegate of `lowered`, and none on the CPU."""
    origins = {call.origin for call in source if call.origin[1]}
    parts: dict[tuple[str, str] | None, list[Node]] = defaultdict(list)
    for node, _ in delegated_calls(lowered):
        origin = fx.source_call(node)
        parts[origin if origin in origins else None].append(node)
    on_cpu = {
        fx.source_call(node)
        for node in fx.calls(lowered)
        if fx.is_computation(name := fx.operator_name(node.target)) and name != fx.DELEGATE_CALL
    }
    if not on_cpu <= origins:
        return
    for call in (call for call in source if call.origin not in on_cpu):
        own = parts[call.origin] or (parts[None] if call.is_needed and not on_cpu else [])
        names = _edge_names(call.operator)
        if not own or any(fx.operator_name(node.target) in names for node in own):
            continue
        is_float = call.dtype is not None and "float" in call.dtype
        dtype = (is_float and quantized_dtype(own)) or call.dtype
        for name in names:
            yield OperatorUse(name, dtype, call.in_control_flow, is_decomposed=True)


def _edge_names(operator: str) -> set[str]:
    """Return the names that the edge dialect may have for `operator`, such as `split_copy`."""
    namespace, _, rest = operator.partition(".")
    name, dot, overload = rest.partition(".")
    return {f"{namespace}.{own}{dot}{overload}" for own in (name, f"_{name}", f"{name}_copy")}


def _between_inputs_and_outputs(module: GraphModule, inputs: set[str]) -> set[Node]:
    """Return the nodes that both depend on an input and feed an output of their own graph."""
    found: set[Node] = set()
    for graph in (part.graph for part in module.modules() if isinstance(part, GraphModule)):
        variable: set[Node] = set()
        for node in graph.nodes:
            is_input = node.name in inputs if graph is module.graph else node.op == "placeholder"
            if is_input or variable.intersection(node.all_input_nodes):
                variable.add(node)
        used: set[Node] = set()
        for node in reversed(graph.nodes):
            if node.op == "output" or used.intersection(node.users):
                used.add(node)
        found |= variable & used
    return found
