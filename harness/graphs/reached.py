"""Finds the operators that a call of a lowered method is sure to run, and on which dtypes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from harness.graphs import fx

# The dtypes of each operator. One that is only within control flow, and may not run, has none.
OperatorDtypes = dict[str, tuple[str, ...]]

# Their first operand is a condition or a bias.
_SECOND_OPERAND_COUNTS = ("aten.where.", "aten.addmm.")
_QUANTIZE, _DEQUANTIZE = "quantized_decomposed.quantize_", "quantized_decomposed.dequantize_"


def in_delegates(module: GraphModule) -> OperatorDtypes:
    """Return the operators inside the delegates of a partitioned graph."""
    calls = [node for node in module.graph.nodes if _name(node) == fx.DELEGATE_CALL]
    called = [getattr(module, node.args[0].target).original_module.graph_module for node in calls]
    graphs = [delegate.original_module.graph_module for delegate in fx.lowered_modules(module)]
    found = _with_dtypes(graphs, called, fuses_dequantize=True)
    return {name: dtypes for name, dtypes in found.items() if fx.is_computation(name)}


def as_kernels(module: GraphModule) -> OperatorDtypes:
    """Return the kernels that a graph calls after `to_executorch`, such as `aten.add.out`."""
    found = _with_dtypes([module], [module], fuses_dequantize=False)
    # The runtime itself follows control flow and calls delegates.
    names = (name for name in found if not name.startswith("higher_order."))
    return {name: found[name] for name in names if not fx.is_bookkeeping(name)}


def in_program(methods: Iterable[tuple[OperatorDtypes, bool]]) -> OperatorDtypes:
    """Join the operators of a program's methods, each given with whether it is called."""
    joined: dict[str, set[str]] = defaultdict(set)
    for operators, is_called in methods:
        for name, dtypes in operators.items():
            joined[name].update(dtypes if is_called else ())
    return {name: tuple(sorted(dtypes)) for name, dtypes in sorted(joined.items())}


def _with_dtypes(
    graphs: list[GraphModule], called: list[GraphModule], *, fuses_dequantize: bool
) -> OperatorDtypes:
    found: dict[str, set[str]] = {name: set() for graph in graphs for name in fx.operators(graph)}
    for node in (node for graph in called for node in graph.graph.nodes):
        if node.op == "call_function" and (dtype := next(_dtypes(node, fuses_dequantize), None)):
            found[_name(node)].add(dtype)
    return {name: tuple(sorted(dtypes)) for name, dtypes in found.items()}


def _dtypes(node: Node, fuses_dequantize: bool) -> Iterator[str]:
    """Yield the dtypes of a call's operands, and then those of its results."""
    arguments = node.args[1:] if _name(node).startswith(_SECOND_OPERAND_COUNTS) else node.args
    operands = [argument for argument in tree_leaves(arguments) if isinstance(argument, Node)]
    if fuses_dequantize and operands and _is_fused(node, operands[0]):
        operands = list(node.users)
    for operand in (*operands, node):
        is_dequantized = fuses_dequantize and _name(operand).startswith(_DEQUANTIZE)
        source = operand.all_input_nodes[0] if is_dequantized else operand
        for value in tree_leaves(source.meta.get("val")):
            if isinstance(value, Tensor):
                yield str(value.dtype).removeprefix("torch.")


def _is_fused(node: Node, operand: Node) -> bool:
    """Say whether `node` ends a quantized layer, as a ReLU between a convolution and its step."""
    follows_layer = any(_name(x).startswith(_DEQUANTIZE) for x in operand.all_input_nodes)
    return follows_layer and all(_name(user).startswith(_QUANTIZE) for user in node.users)


def _name(node: Node) -> str:
    return fx.operator_name(node.target) if node.op == "call_function" else ""
