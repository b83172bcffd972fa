"""Reads a graph's precision, by which one of a back end's targets is chosen."""

from enum import Enum, auto

import torch
from torch.fx import GraphModule

from harness.graphs import fx


class Precision(Enum):
    """How a graph's activations are quantized."""

    FLOAT = auto()
    INT8 = auto()
    INT16 = auto()
    DYNAMIC = auto()


def precision_of(graph: GraphModule) -> Precision:
    """Return the precision that the graph's quantize steps show."""
    if any("choose_qparams" in name for name in fx.operators(graph)):
        return Precision.DYNAMIC
    steps = [node for node in fx.calls(graph) if "quantize_" in fx.operator_name(node.target)]
    if any(argument is torch.int16 for node in steps for argument in node.args):
        return Precision.INT16
    return Precision.INT8 if steps else Precision.FLOAT
