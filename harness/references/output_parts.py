"""Finds the parts of an output that is concatenated from several tensors.

They share one scale, so a part of small values, such as scores beside boxes, can vanish whole
while the output's noise stays low.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from harness.graphs.fx import family
from harness.graphs.tensors import leaves

_JOINS = ("cat", "concat", "concatenate", "stack", "hstack", "vstack")
# These move the elements of their first operand, and so can move its labels.
_MOVES = frozenset(
    {"alias", "chunk", "clone", "contiguous", "detach", "expand", "flatten", "flip", "getitem"}
    | {"movedim", "narrow", "permute", "reshape", "select", "slice", "split", "split_with_sizes"}
    | {"squeeze", "t", "transpose", "unbind", "unflatten", "unsqueeze", "_unsafe_view"}
)
_KEEPS_PLACES = ("quantize_per_tensor", "dequantize_per_tensor", "to", "_to", "dropout")


class OutputParts(torch.nn.Module):
    """Takes a graph's arguments, and returns for each output the number of each element's part.

    For an output that is not concatenated, it returns None.
    """

    def __init__(self, graph: GraphModule) -> None:
        super().__init__()
        self.graph = graph
        self._joined: set[Node] = set()
        for node in graph.graph.nodes:
            follows = family(node) in (*_MOVES, "view", *_KEEPS_PLACES)
            if family(node) in _JOINS or (follows and node.args[0] in self._joined):
                self._joined.add(node)
        self._outputs = leaves(graph.graph.output_node().args)

    @property
    def has_parts(self) -> bool:
        """Whether any output is concatenated."""
        return not self._joined.isdisjoint(self._outputs)

    def forward(self, *positional: Any, **keywords: Any) -> list[torch.Tensor | None]:
        """Run the graph for its shapes, and move labels through it as it moves values."""
        labels: dict[Node, Any] = {}
        joined = self._joined

        class Labelling(Interpreter):
            def run_node(self, node: Node) -> Any:
                if node in joined:
                    labels[node] = _labels(node, *self.fetch_args_kwargs_from_env(node), labels)
                return super().run_node(node)

        Labelling(self.graph).run(*leaves((positional, keywords)), enable_io_processing=False)
        return [labels.get(output) for output in self._outputs]


def _labels(node: Node, args: Any, kwargs: Any, labels: dict[Node, Any]) -> Any:
    source: Any = node.args[0]
    if family(node) in _KEEPS_PLACES:
        return labels[source]
    operator: Any = torch.reshape if family(node) == "view" else node.target
    if family(node) not in _JOINS:
        return operator(labels[source], *args[1:], **kwargs)
    operands, count = [], 0
    for operand, value in zip(source, args[0], strict=True):
        own = labels.get(operand, torch.zeros(value.shape, dtype=torch.int16))
        operands.append(own + count)
        count += 1 + (int(own.max()) if own.numel() else 0)
    return operator(operands, *args[1:], **kwargs)
