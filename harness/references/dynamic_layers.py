"""Chooses where the layers of a dynamically quantized graph end."""

import torch
from torch.fx import Graph, Node

from harness.graphs.fx import family
from harness.graphs.layers import from_inputs
from harness.references.dynamic_quantization import is_dynamic_quantize

# The starts of the names of the operators that are a layer of their own.
_LAYERS = ("conv", "linear", "addmm", "layer_norm", "group_norm", "rms_norm")
# These are one where a factor is a weight. Between activations they are part of, say, attention.
_PRODUCTS = ("mm", "matmul")
# Compilers fuse these into the layer before, which a probe in between would prevent.
_FUSED = ("batch_norm", "_native_batch_norm_legit_no_training", "getitem", "relu", "hardtanh")


def dynamic_ends(graph: Graph) -> list[Node]:
    """Return the input and the result of each operator with weights, in the order of the graph.

    What lies between two such operators, such as attention or an activation, is then a layer too.
    These probes decide a pass, so they are few, and change no kernel's fusions. A quantized layer's
    input is taken before its quantize step, so that the reference rounds the device's own values.
    The list is empty if nothing is quantized dynamically.
    """
    if not any(map(is_dynamic_quantize, graph.nodes)):
        return []
    computed = from_inputs(graph)
    ends: set[Node] = set()
    for node in graph.nodes:
        sources = [source for source in node.all_input_nodes if source in computed]
        is_layer = family(node).startswith(_LAYERS) or family(node) in _PRODUCTS
        if is_layer and len(sources) == 1:
            ends |= {_before_quantizing(sources[0]), _after_fusing(node)}
    return sorted(
        end
        for end in ends
        if end.op != "placeholder"
        and isinstance(value := end.meta.get("val"), torch.Tensor)
        and value.is_floating_point()
    )


def _before_quantizing(node: Node) -> Node:
    while family(node).startswith(("quantize_", "dequantize_")):
        node = node.all_input_nodes[0]
    return node


def _after_fusing(node: Node) -> Node:
    while len(node.users) == 1 and family(after := next(iter(node.users))) in _FUSED:
        node = after
    return node
