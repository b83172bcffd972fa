"""Decides where `to_edge` then `to_backend` makes the program that the current route would.

`to_edge_transform_and_lower` decomposes a graph up to three times, so that a partitioner can keep
operators whole. Each time costs a third of a second, even with nothing to decompose.
"""

from collections.abc import Collection

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.installed import in_site_packages
from harness.lowering.graphs import calls, family, operator_name
from harness.lowering.references import works_in_place
from harness.toolchain import toolchain

SHORTCUT = "one_decomposition"
# The releases on which benchmarks/same_bytes.py has shown the two routes to agree.
_SHOWN_ON = ("1.5.1", "1.6.0")


def is_alike(exported: ExportedProgram, indifferent: Collection[str] | None) -> bool:
    """`indifferent` are the operators that the partitioner cannot want whole. None without one."""
    import executorch.exir

    released = in_site_packages(executorch.exir.__file__)
    if not released or toolchain().get("executorch") not in _SHOWN_ON:
        return False
    if works_in_place(exported) or exported.range_constraints:
        return False
    return all(_is_plain(node, indifferent) for node in calls(exported.graph_module))


def _is_plain(node: Node, indifferent: Collection[str] | None) -> bool:
    namespace = operator_name(node.target).partition(".")[0]
    if namespace != "aten":
        return namespace == "quantized_decomposed"
    if indifferent is None:
        return torch.Tag.core in getattr(node.target, "tags", ())
    # With the padding "same", a convolution decomposes into a pad, which a partitioner may keep.
    return family(node) in indifferent and "same" not in node.args
