"""Finds the writes to a module's buffers that comparing its outputs would not test."""

from collections.abc import Iterable, Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.model import Example, method_module
from harness.graphs.tensors import leaves, to_value
from harness.references.references import Buffers, call_afresh, functional


def require_recorded_writes(
    module: torch.nn.Module, examples: Sequence[Example], recorded: Sequence[str]
) -> None:
    """Check that no call changes a buffer beyond those that export has `recorded`.

    Export drops some writes without a word, and the program's first call is still right. Every
    call is tried, since one may happen to write the value that the buffer already holds.

    Raises:
        Failure: A `lowering_error` that names the buffers.
    """
    # A buffer may have several names.
    kept = {id(module.get_buffer(name)) for name in recorded}
    if all(id(buffer) in kept for buffer in module.buffers()):
        return
    changed: Buffers = {}
    for example in examples:
        changed = changed if example.continues else {}
        call_afresh(method_module(module, example.method), example.arguments, changed)
        # Compared as bytes, because a NaN never equals itself.
        lost = [
            name
            for name, value in changed.items()
            if id(before := module.get_buffer(name)) not in kept
            and to_value(value) != to_value(before)
        ]
        if lost:
            message = (
                f"{example.method} changes {', '.join(lost)}, but its export does not, so the "
                "program would keep no state. Write to the buffer with copy_(), and do not assign "
                "to it"
            )
            raise Failure(Verdict.LOWERING_ERROR, message, stage=Stage.EXPORT)


def unread_state_notes(called: Sequence[ExportedProgram], state: Sequence[str]) -> list[str]:
    """Return a sentence for the buffers in `state` that reach no output of the `called` methods."""
    if not state:
        return []
    read: set[str] = set()
    written_from: dict[str, set[str]] = {}
    for exported in map(functional, called):
        results = leaves(exported.graph.output_node().args)
        for spec, result in zip(exported.graph_signature.output_specs, results, strict=True):
            sources = _buffers_behind(result, exported)
            if spec.kind.name == "BUFFER_MUTATION":
                written_from.setdefault(str(spec.target), set()).update(sources)
            else:
                read |= sources
    # A buffer is also read by way of another that is written from it.
    while more := {name for own in read for name in written_from.get(own, ())} - read:
        read |= more
    if not (unread := sorted(written_from.keys() - read)):
        return []
    return [
        f"No output depends on what an earlier call wrote to {', '.join(unread)}, so a program "
        "that loses that write could pass. Call a method that reads it."
    ]


def _buffers_behind(result: object, exported: ExportedProgram) -> set[str]:
    """Name the buffers on whose values, as the call finds them, `result` may depend."""
    seen: set[Node] = set()
    waiting = [result]
    while waiting:
        if isinstance(node := waiting.pop(), Node) and node not in seen:
            seen.add(node)
            waiting += _operands_read(node)
    buffers = exported.graph_signature.inputs_to_buffers
    return {buffers[node.name] for node in seen if node.name in buffers}


def _operands_read(node: Node) -> Iterable[object]:
    # A copy takes only the shape and the dtype of its destination.
    return node.args[1:] if node.target is torch.ops.aten.copy.default else node.all_input_nodes
