"""Reduces a program to the few kinds of operator whose rounding errors are known."""

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.graphs import operator_classes
from harness.graphs.fx import calls, family


def decompose(program: ExportedProgram) -> tuple[ExportedProgram, dict[Node, torch.dtype]]:
    """Decompose a program that has no in-place operator.

    Returns:
        The new program, and the dtype of each step that came from a 16-bit operator. PyTorch takes
        such steps in float32, and a device need not.
    """
    narrow = _narrow_results(program)
    decomposed = _decompose(program)
    return decomposed, _narrowed_steps(decomposed, narrow)


def _narrow_results(program: ExportedProgram) -> dict[str, torch.dtype]:
    """Return, by name, the dtype of each node that is yet to be decomposed and gives 16 bits."""
    return {
        node.name: dtype
        for node in calls(program.graph_module)
        if (dtype := getattr(node.meta.get("val"), "dtype", None))
        in (torch.float16, torch.bfloat16)
        and not _is_core(node)
        and family(node) not in operator_classes.UNROUNDED
    }


def _narrowed_steps(
    decomposed: ExportedProgram, narrow: dict[str, torch.dtype]
) -> dict[Node, torch.dtype]:
    """Return the steps of the `narrow` nodes that work on 16-bit data, unlike coordinates."""
    steps: dict[Node, torch.dtype] = {}
    for node in decomposed.graph.nodes:
        for source in node.meta.get("from_node", ()):
            if (dtype := narrow.get(source.name)) and any(
                operand in steps or getattr(operand.meta.get("val"), "dtype", None) is dtype
                for operand in node.all_input_nodes
            ):
                steps[node] = dtype
    return steps


def _decompose(program: ExportedProgram) -> ExportedProgram:
    nodes = list(calls(program.graph_module))
    kept = {node.target for node in nodes if _stays_whole(family(node))}
    # Decomposing takes far longer than the rest, even where there is nothing to decompose.
    if all(map(_is_core, nodes)):
        return program
    decompositions = torch.export.default_decompositions()
    for target in kept:
        decompositions.pop(target, None)  # type: ignore[no-untyped-call]
    decomposed: ExportedProgram = program.run_decompositions(decompositions)
    return decomposed


def _stays_whole(name: str) -> bool:
    # A decomposition may compute in a wider dtype than a kernel has to, and hides a quantize step.
    quantizes = name.startswith(("quantize_", "dequantize_", "choose_qparams"))
    return quantizes or name in operator_classes.APPROXIMATED


def _is_core(node: Node) -> bool:
    return family(node) == "getitem" or torch.Tag.core in getattr(node.target, "tags", ())
