"""Finds the operators that a call of a lowered method runs, and on which dtypes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from harness.graphs import fx

# The dtypes of each operator. One that may not have run has none.
OperatorDtypes = dict[str, tuple[str, ...]]

# Their first operand is a condition or a bias.
_SECOND_OPERAND_COUNTS = ("aten.where.", "aten.addmm.")
_QUANTIZE, _DEQUANTIZE = "quantized_decomposed.quantize_", "quantized_decomposed.dequantize_"


@dataclass(frozen=True)
class OperatorUse:
    """One operator on one dtype, in a lowered method.

    Attributes:
        operator: Its name, such as `aten.add.Tensor`.
        dtype: None if it neither takes nor gives a tensor.
        in_control_flow: Whether it is within a branch or a loop, and so may not run.
        is_decomposed: Whether the delegates hold its parts, and not the operator itself.
    """

    operator: str
    dtype: str | None
    in_control_flow: bool
    is_decomposed: bool = False


def in_delegates(module: GraphModule) -> set[OperatorUse]:
    """Return the operators inside the delegates of a partitioned graph."""
    return {
        OperatorUse(_name(node), operand_dtype(node, fuses_dequantize=True), in_control_flow)
        for node, in_control_flow in delegated_calls(module)
    }


def as_kernels(module: GraphModule) -> set[OperatorUse]:
    """Return what a graph calls after `to_executorch`: control flow, and kernels like `add.out`."""
    return {
        OperatorUse(_name(node), operand_dtype(node), node.graph is not module.graph)
        for node in fx.calls(module)
        if _name(node) != fx.DELEGATE_CALL and not fx.is_bookkeeping(_name(node))
    }


def delegated_calls(module: GraphModule) -> Iterator[tuple[Node, bool]]:
    """Yield each computation in a graph's delegates, and whether it is within control flow."""
    for call in (node for node in fx.calls(module) if _name(node) == fx.DELEGATE_CALL):
        delegate = getattr(call.graph.owning_module, str(call.all_input_nodes[0].target))
        inner = delegate.original_module.graph_module
        for node in (node for node in fx.calls(inner) if fx.is_computation(_name(node))):
            yield node, call.graph is not module.graph or node.graph is not inner.graph


def in_program(
    methods: dict[str, set[OperatorUse]],
    called: Collection[str],
    took_every_branch: Collection[str],
    declared: Collection[str],
) -> OperatorDtypes:
    """Join the operators of a program's methods.

    Args:
        methods: The operators of each method.
        called: The methods that were called.
        took_every_branch: Those whose calls, between them, ran every branch and loop body.
        declared: The back end's operators. A decomposed one counts only if it is among them.
    """
    joined: dict[str, set[str]] = defaultdict(set)
    for method, uses in methods.items():
        for use in (use for use in uses if use.operator in declared or not use.is_decomposed):
            ran = method in called and (method in took_every_branch or not use.in_control_flow)
            joined[use.operator].update([use.dtype] if ran and use.dtype else ())
    return {name: tuple(sorted(dtypes)) for name, dtypes in sorted(joined.items())}


def operand_dtype(node: Node, *, fuses_dequantize: bool = False) -> str | None:
    """Return the dtype of a call's first tensor operand, or else of its result.

    With `fuses_dequantize`, an operand that a dequantize step feeds has that step's integer dtype.
    """
    arguments = node.args[1:] if _name(node).startswith(_SECOND_OPERAND_COUNTS) else node.args
    # The other arguments of control flow are its condition and its graphs.
    if _name(node) == "higher_order.cond":
        arguments = node.args[3:]
    operands = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)]
    operands = [operand for operand in operands if operand.op != "get_attr"]
    if fuses_dequantize and operands and _is_fused(node, operands[0]):
        operands = list(node.users)
    sources = (
        operand.all_input_nodes[0] if fuses_dequantize and _is_dequantize(operand) else operand
        for operand in (*operands, node)
    )
    return next(_dtypes(sources), None)


def quantized_dtype(nodes: Iterable[Node]) -> str | None:
    """Return the integer dtype of the first operand of `nodes` that a dequantize step feeds."""
    steps = (step for node in nodes for step in node.all_input_nodes if _is_dequantize(step))
    return next(_dtypes(step.all_input_nodes[0] for step in steps), None)


def _dtypes(nodes: Iterable[Node]) -> Iterator[str]:
    values = (value for node in nodes for value in tree_leaves(node.meta.get("val")))
    return (str(x.dtype).removeprefix("torch.") for x in values if isinstance(x, Tensor))


def _is_fused(node: Node, operand: Node) -> bool:
    """Say whether `node` ends a quantized layer, as a ReLU between a convolution and its step."""
    follows_layer = any(map(_is_dequantize, operand.all_input_nodes))
    return follows_layer and all(_name(user).startswith(_QUANTIZE) for user in node.users)


def _is_dequantize(node: Node) -> bool:
    return _name(node).startswith(_DEQUANTIZE)


def _name(node: Node) -> str:
    return fx.operator_name(node.target) if node.op == "call_function" else ""
