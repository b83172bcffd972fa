"""Finds the module that each tensor of a TOSA graph was computed by."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile

from torch.fx import Graph, Node

from harness.graphs.fx import source_call


@dataclass(frozen=True)
class TosaNode:
    """A node of the graph that Arm's passes leave, whose name its TOSA tensor takes.

    Attributes:
        module: The path of its module, or None if a pass made it without saying for which.
        neighbours: The names of the nodes that it reads and of those that read it.
    """

    module: str | None
    neighbours: tuple[str, ...]


def tosa_nodes(graph: Graph) -> dict[str, TosaNode]:
    """Return what `modules_of` needs of each call in `graph`, by name."""
    return {
        node.name: TosaNode(
            _module(node), tuple(other.name for other in (*node.all_input_nodes, *node.users))
        )
        for node in graph.nodes
        if node.op == "call_function"
    }


def modules_of(nodes: Mapping[str, TosaNode], original: Graph) -> dict[str, str]:
    """Return the module path of each of `nodes`. `original` is their graph before Arm's passes.

    A lookup table does not say which module it came from, but its constant is named after the
    operator. Any other node without a module goes to the innermost one around its neighbours.
    """
    modules = {name: node.module for name, node in nodes.items() if node.module is not None}
    tables = defaultdict(list)
    for name, node in nodes.items():
        for constant in node.neighbours:
            if node.module is None and "_table_constant" in constant:
                tables[_operator(constant.removeprefix("b_").partition("_table_c")[0])].append(name)
    for operator, names in tables.items():
        calls = [node for node in original.nodes if _operator(node.name) == operator]
        if len(calls) == len(names):
            modules |= {name: _module(call) or "" for name, call in zip(names, calls, strict=True)}
    for name, node in nodes.items():
        if name not in modules:
            around = [modules[other].split(".") for other in node.neighbours if other in modules]
            shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*around, strict=False))
            modules[name] = ".".join(parts[0] for parts in shared)
    return modules


def _module(node: Node) -> str | None:
    return source_call(node)[0] if node.meta.get("nn_module_stack") else None


def _operator(node_name: str) -> str:
    """Return a node's name without the number that tells it from others of its operator."""
    return node_name.rstrip("0123456789").removesuffix("_")
