"""Reads FX graphs: which operators they hold, and what was left on the CPU."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from harness.interfaces.backend import Rejection

DELEGATE_CALL = "higher_order.executorch_call_delegate"

# These compute no tensor.
_BOOKKEEPING = (
    "operator.",
    "memory.",
    "executorch_prim.",
    "aten.sym_",
    "aten._assert",
    "aten._local_scalar_dense",
    "export.access_subclass_inner_tensor",
)
# The operators that a program may run on the CPU, on its way into or out of a delegate.
_ENTRY = ("quantized_decomposed.quantize_",)
_EXIT = ("quantized_decomposed.dequantize_",)
_QUANTIZER_STEPS = (*_ENTRY, *_EXIT, "quantized_decomposed.choose_qparams", "torchao.")


@dataclass(frozen=True)
class CpuCall:
    """One operator call that stayed on the CPU, with any reasons that the partitioner gave."""

    operator: str
    module: str
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Delegation:
    """What a lowered graph delegates, and what it left on the CPU. These are fields of `Result`."""

    delegates: int
    delegated: dict[str, int]
    left_on_cpu: tuple[str, ...]
    why_on_cpu: tuple[CpuCall, ...]


def operator_name(target: object) -> str:
    """Return a name such as `aten.convolution.default`, alike in the ATen and edge dialects."""
    name = str(getattr(target, "__name__", target))
    module = str(getattr(target, "__module__", ""))
    if name.count(".") == 2:
        return name
    if getattr(operator, name, None) is target:
        return f"operator.{name}"
    return f"{getattr(target, 'namespace', module.rpartition('.')[2])}.{name}"


def family(node: Node) -> str:
    """Return the `bare_name` of a node's operator, or the node's kind if it calls none."""
    return bare_name(node.target) if node.op == "call_function" else str(node.op)


def bare_name(target: object) -> str:
    """Return a name such as `add`, without namespace, overload, or in-place or `_copy` suffix."""
    return operator_name(target).split(".")[1].removesuffix("_copy").rstrip("_")


def first_name(node: Node) -> str:
    """Return the name that a node had in the first graph that it was traced from."""
    name, sources = node.name, node.meta.get("from_node")
    while sources:
        name, sources = sources[0].name, sources[0].from_node
    return name


def calls(module: GraphModule) -> Iterator[Node]:
    """Yield a graph's operator calls, including those in control flow but not in delegates."""
    for submodule in module.modules():
        if isinstance(submodule, GraphModule):
            yield from (node for node in submodule.graph.nodes if node.op == "call_function")


def operators(module: GraphModule) -> list[str]:
    """Return the operator's name for each of a graph's `calls`."""
    return [operator_name(node.target) for node in calls(module)]


def own_operators(module: GraphModule) -> tuple[str, ...]:
    """Return the bare names of what a module computes, without the steps that a quantizer adds."""
    work = [node for node in calls(module) if _is_work(node)]
    own = [node for node in work if not operator_name(node.target).startswith(_QUANTIZER_STEPS)]
    return tuple(sorted({family(node) for node in own or calls(module)}))


def source_call(node: Node) -> tuple[str, str]:
    """Return the module path and the name of the call that a node came from, or empty strings.

    Both outlast decomposition, which gives the node another name and another operator.
    """
    path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return path, (node.meta.get("torch_fn") or ("",))[0]


def count_work(module: GraphModule) -> int:
    """Count the operator calls that compute something, without the steps that a quantizer adds."""
    names = (operator_name(node.target) for node in calls(module) if _is_work(node))
    return sum(not name.startswith(_QUANTIZER_STEPS) for name in names)


def delegation(*modules: GraphModule, rejections: Iterable[Rejection] = ()) -> Delegation:
    """Count the work in the lowered graphs' delegates, and match the rest with `rejections`."""
    by_source = defaultdict(list)
    for rejection in dict.fromkeys(rejections):
        by_source[rejection.source].append(rejection)
    nodes = [node for module in modules for node in calls(module)]
    left = [_cpu_call(node, by_source[source_call(node)]) for node in nodes if _is_work(node)]
    delegated = Counter(
        name
        for module in modules
        for delegate in lowered_modules(module)
        for name in operators(delegate.original_module.graph_module)
        if is_computation(name)
    )
    return Delegation(
        delegates=sum(operator_name(node.target) == DELEGATE_CALL for node in nodes),
        delegated=dict(delegated),
        left_on_cpu=tuple(call.operator for call in left),
        why_on_cpu=tuple(left),
    )


def lowered_modules(module: GraphModule) -> list[Any]:
    """Return each delegate's LoweredBackendModule, with its bytes and its compile specs."""
    return [part for part in module.modules() if getattr(part, "processed_bytes", None)]


def is_bookkeeping(name: str) -> bool:
    """Return whether the operator `name` computes no tensor."""
    return name.startswith(_BOOKKEEPING)


def is_computation(name: str) -> bool:
    """Return whether the operator `name` is neither bookkeeping nor a step of the quantizer's."""
    return not name.startswith((*_BOOKKEEPING, *_QUANTIZER_STEPS))


def computes_with_floats(module: GraphModule) -> bool:
    """Return whether any tensor in the graph is of a floating-point dtype."""
    values = (node.meta.get("val") for node in module.graph.nodes)
    return any(isinstance(value, Tensor) and value.is_floating_point() for value in values)


def _cpu_call(node: Node, rejections: list[Rejection]) -> CpuCall:
    name, (path, call) = operator_name(node.target), source_call(node)
    reasons = [rejection.reason for rejection in rejections if rejection.operator == name]
    if call and not reasons:
        # An operator that is rejected is decomposed, so its parts have other names.
        reasons = [f"{rejection.operator}: {rejection.reason}" for rejection in rejections]
    return CpuCall(name, path, tuple(reasons))


def _is_work(node: Node) -> bool:
    name = operator_name(node.target)
    if name == DELEGATE_CALL or name.startswith(_BOOKKEEPING):
        return False
    if name.startswith(_ENTRY):
        return node.all_input_nodes[0].op != "placeholder"
    if name.startswith(_EXIT):
        return any(user.op != "output" for user in node.users)
    return True
