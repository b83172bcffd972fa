"""Names the traits of a graph: what sets it apart from the plainest use of its operators."""

from collections import Counter

import torch

from harness.finding.graph_form.graph import Graph, GraphCall, Ref
from harness.graphs.tensors import dtype_name

# Where to work, and on how much, says nothing of a cause.
_INCIDENTAL = {"dim", "end", "start"}
# NPUs take no wider stride in one command, so compilers treat wider ones in another way.
NATIVE_STRIDE = 3


def traits(graph: Graph) -> frozenset[str]:
    """Name all the traits of `graph`, such as `padding` or `channels_last`."""
    return data_traits(graph) | _argument_traits(graph)


def has_wide_stride(call: GraphCall) -> bool:
    """Say whether a call moves its kernel by more than `NATIVE_STRIDE`."""
    strides = call.arguments.get("stride") if "stride" in call.options else None
    return isinstance(strides, list) and any(
        isinstance(stride, int) and stride > NATIVE_STRIDE for stride in strides
    )


def _argument_traits(graph: Graph) -> frozenset[str]:
    """Name the arguments that are not at their defaults, a batch, and a wide stride."""
    found = {
        name
        for call in graph.calls
        for name in call.options
        if not isinstance(call.arguments[name], Ref)
    }
    if any(len(leaf.shape) > 2 and leaf.shape[0] > 1 for leaf in graph.inputs):
        found.add("batch")
    if any(map(has_wide_stride, graph.calls)):
        found.add(f"stride above {NATIVE_STRIDE}")
    return frozenset(found - _INCIDENTAL)


def data_traits(graph: Graph) -> frozenset[str]:
    """Name the traits of the tensors: other dtypes than float32, the layout, and sharing."""
    found = {dtype_name(leaf.dtype) for leaf in graph.inputs if leaf.dtype is not torch.float32}
    if any(leaf.channels_last for leaf in graph.inputs):
        found.add("channels_last")
    if shared_leaves(graph):
        found.add("shared weights")
    if any(len(set(call.operands)) < len(call.operands) for call in graph.calls):
        found.add("one operand twice")
    return frozenset(found)


def shared_leaves(graph: Graph) -> list[str]:
    """Name the parameters and buffers that more than one call reads."""
    users = Counter(name for call in graph.calls for name in set(call.operands))
    return [leaf.name for leaf in graph.leaves if leaf.role != "input" and users[leaf.name] > 1]
