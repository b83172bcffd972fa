"""Decides where `to_edge` then `to_backend` makes the program that the current route would.

`to_edge_transform_and_lower` decomposes a graph up to three times, so that a partitioner can keep
operators whole. Each time costs a third of a second, even with nothing to decompose.
"""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.installed import in_site_packages
from harness.lowering.graphs import calls, family, operator_name
from harness.lowering.references import works_in_place
from harness.lowering.tensors import leaves
from harness.toolchain import toolchain

SHORTCUT = "one_decomposition"
# The releases on which the two routes have been shown to agree.
_SHOWN_ON = ("1.5.1", "1.6.0")
# Each becomes one core operator, and nothing that a partitioner could keep whole on the way.
_NEARLY_CORE = ("conv1d", "conv2d", "max_pool2d")


def is_alike(exported: ExportedProgram, partitioners: Sequence[Any]) -> bool:
    import executorch.exir

    released = in_site_packages(executorch.exir.__file__)
    if not released or toolchain().get("executorch") not in _SHOWN_ON:
        return False
    nodes = list(calls(exported.graph_module))
    if works_in_place(exported) or exported.range_constraints or not all(map(_is_plain, nodes)):
        return False
    kept = {
        operator for each in partitioners for operator in each.ops_to_not_decompose(exported)[0]
    }
    # Arm's partitioner narrows int64 results before anything is decomposed.
    return not partitioners or not any(node.target in kept or _gives_int64(node) for node in nodes)


@contextlib.contextmanager
def unannounced(partitioners: Sequence[Any]) -> Iterator[None]:
    """A partitioner's advice to leave the older route is not for a user who never chose it."""

    def is_other(record: logging.LogRecord) -> bool:
        return "to_edge() + to_backend()" not in str(record.msg)

    with contextlib.ExitStack() as filters:
        for each in partitioners:
            logger = logging.getLogger(type(each).__module__)
            logger.addFilter(is_other)
            filters.callback(logger.removeFilter, is_other)
        yield


def _is_plain(node: Node) -> bool:
    namespace = operator_name(node.target).partition(".")[0]
    if namespace != "aten":
        return namespace == "quantized_decomposed"
    # With the padding "same", a convolution decomposes into a pad first.
    nearly_core = family(node) in _NEARLY_CORE and "same" not in node.args
    return nearly_core or torch.Tag.core in getattr(node.target, "tags", ())


def _gives_int64(node: Node) -> bool:
    return any(getattr(each, "dtype", None) is torch.int64 for each in leaves(node.meta.get("val")))
