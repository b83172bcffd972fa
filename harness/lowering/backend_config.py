"""Sets `to_executorch` up for state and for data files, and collects the files that it makes."""

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.lowering.state import LoweringState


def backend_config(
    given: Any, state: LoweringState, data_file: bool
) -> tuple[Any, tuple[str, ...]]:
    """Return the ExecutorchBackendConfig to use, and sentences that tell the user about it.

    Args:
        given: The user's config. Without one, a module with state gets what it needs.
        state: It holds the edge program.
        data_file: Whether the weights go to a .ptd file.
    """
    from harness.lowering.upstream import exir

    config, notes = given, []
    if state.state_buffers:
        config, note = _for_state(state) if given is None else (given, _hint(state))
        notes.append(f"The module keeps state in {', '.join(state.state_buffers)}. {note}")
        notes += _lost_buffers(state)
    if data_file:
        config = dataclasses.replace(
            config or exir.ExecutorchBackendConfig(), external_constants=True
        )
    return config, tuple(notes)


def data_files(program: Any) -> dict[str, bytes]:
    """Return the .ptd files of ExecuTorch's program manager, by name without the suffix."""
    with tempfile.TemporaryDirectory() as folder:
        program.write_tensor_data_to_file(folder)
        return {path.stem: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def _for_state(state: LoweringState) -> tuple[Any, str]:
    from executorch.exir.passes import MemoryPlanningPass
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    from harness.lowering.upstream import exir

    signatures = [state.edge.exported_program(name).graph_signature for name in state.methods]
    placeholders = {
        placeholder
        for signature in signatures
        for placeholder, buffer in signature.inputs_to_buffers.items()
        if buffer in state.state_buffers
    }
    options: dict[str, Any] = {"passes": [InitializedMutableBufferPass(sorted(placeholders))]}
    used = f"InitializedMutableBufferPass({sorted(placeholders)})"
    if len(state.methods) > 1:
        options["memory_planning_pass"] = MemoryPlanningPass(share_mutable_buffers=True)
        used += " and MemoryPlanningPass(share_mutable_buffers=True)"
    note = f"It was lowered with {used}, which your own export needs too."
    return exir.ExecutorchBackendConfig(**options), note


def _lost_buffers(state: LoweringState) -> Iterator[str]:
    for name, method in state.methods.items():
        exported = method.float_export
        buffers = exported.graph_signature.inputs_to_buffers
        used = {buffers.get(node.name) for node in exported.graph.nodes if node.users}
        kept = state.edge.exported_program(name).graph_signature.buffers
        for buffer in state.state_buffers:
            if buffer in used and buffer not in kept:
                yield f"In {name}, the toolchain has made a constant of {buffer}, or dropped it."


def _hint(state: LoweringState) -> str:
    hint = "Your config must hold InitializedMutableBufferPass, or no initial value is stored"
    if len(state.methods) > 1:
        hint += ", and MemoryPlanningPass(share_mutable_buffers=True), or each method has its own"
    return f"{hint}."
