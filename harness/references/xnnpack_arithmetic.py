"""Makes a reference graph compute as XNNPACK does, in the steps that XNNPACK was given.

XNNPACK departs from the graph in two ways. It takes a dynamic scale for each row, which
`dynamic_quantization.py` describes, and it stores the scales of 4-bit groups in bfloat16.
"""

from collections.abc import Collection

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from harness.graphs.fx import calls, family, first_name, lowered_modules
from harness.references.dynamic_quantization import is_dynamic_quantize, quantize_by_rows
from harness.references.traced import named_arguments

# For each operator that dequantizes groups of weights, the position of its scales.
_SCALES_AT = {"dequantize_affine": 2, "dequantize_per_channel_group": 1}


def departing_steps(exported: ExportedProgram) -> frozenset[str]:
    """Name the nodes that XNNPACK would compute otherwise, by names that last through lowering."""
    nodes = exported.graph.nodes
    return frozenset(first_name(n) for n in nodes if is_dynamic_quantize(n) or _has_4bit_groups(n))


def taken_by_xnnpack(steps: frozenset[str], lowered: GraphModule) -> frozenset[str]:
    """Return those of an exported graph's `departing_steps` that lowering gave to XNNPACK."""
    return steps & {
        first_name(node)
        for delegate in lowered_modules(lowered)
        if steps and delegate.backend_id == "XnnpackBackend"
        for node in calls(delegate.original_module.graph_module)
    }


def follow_xnnpack(exported: ExportedProgram, steps: Collection[str]) -> None:
    """Rewrite the named `departing_steps` of a graph, in place."""
    for node in [node for node in exported.graph.nodes if first_name(node) in steps]:
        if is_dynamic_quantize(node):
            quantize_by_rows(node)
        elif _has_4bit_groups(node):
            _round_scales(node)
    exported.graph.eliminate_dead_code()
    exported.graph_module.recompile()


def _has_4bit_groups(node: Node) -> bool:
    """Tell whether a node dequantizes a linear layer's weights from groups of 4-bit values."""
    if family(node) not in _SCALES_AT or all(family(user) != "linear" for user in node.users):
        return False
    given = named_arguments(node)
    return (given["quant_min"], given["quant_max"]) == (-8, 7)


def _round_scales(node: Node) -> None:
    position = _SCALES_AT[family(node)]
    scales = node.args[position]
    assert isinstance(scales, Node)
    example = scales.meta["val"]
    with node.graph.inserting_before(node):
        for dtype in (torch.bfloat16, example.dtype):
            cast = torch.ops.aten._to_copy.default
            scales = node.graph.call_function(cast, (scales,), {"dtype": dtype})
            scales.meta["val"] = example.to(dtype)
    node.update_arg(position, scales)
