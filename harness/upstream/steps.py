"""Steps that hand our engine what ExecuTorch's stage objects have made.

Those objects run in the test's own process, where the test can read and change what they make.
Only a probed graph is lowered here, by copies of them.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from executorch.exir import ExecutorchBackendConfig
from torch.fx import GraphModule

from harness.core.verdicts import Stage
from harness.graphs.tensors import cloned
from harness.interfaces.backend import Backend
from harness.lowering.backend_config import backend_config, data_files
from harness.lowering.stages import (
    CompiledProgram,
    DelegateFacts,
    Partition,
    PartitionOutcome,
    Step,
    ToExecutorch,
)
from harness.lowering.state import LoweringState


@dataclass(frozen=True)
class AdoptQuantized(Step[None]):
    """Takes `graph`, if there is one, as the quantized graph that the references come from."""

    stage = Stage.QUANTIZE
    graph: GraphModule | None

    def _run(self, state: LoweringState) -> None:
        method = state.forward
        method.quantized = self.graph
        if self.graph is None:
            # No pass will see this export, so the references need no other.
            method.references = state.read_references(method, method.float_export)


@dataclass(frozen=True)
class AdoptPartition(Partition):
    """Stands for `stages`, the stage objects from `export` up to the edge program."""

    stages: Sequence[Any] = ()
    is_for_probes: bool = False

    def for_probes(self, backend: Backend) -> "AdoptPartition":
        """Return the step that takes a probed graph through copies of the stage objects."""
        return replace(self, is_for_probes=True)

    def _partition(self, state: LoweringState) -> PartitionOutcome:
        if self.is_for_probes:
            artifact: Any = copy.deepcopy(state.forward.module)
            for stage in map(copy.copy, self.stages):
                if hasattr(stage, "partitioner"):
                    stage.partitioner = state.backend.partitioner_for_probes(stage.partitioner)
                if hasattr(stage, "partitioners"):
                    own = map(state.backend.partitioner_for_probes, stage.partitioners)
                    stage.partitioners = list(own)
                stage.run(artifact, inputs=cloned(state.forward.arguments))
                artifact = stage.artifact
            state.edge = artifact
        return PartitionOutcome()


@dataclass(frozen=True, kw_only=True)
class AdoptProgram(ToExecutorch):
    """Takes ExecuTorch's program `manager`, the bytes `data`, and what was read of its `edge`."""

    # The toolchain made these, so they stay out of the hashes of the case.
    manager: Any = field(compare=False)
    data: bytes = field(compare=False)
    edge: Any = field(compare=False)
    facts: DelegateFacts = field(compare=False)
    notes: Sequence[str] = field(default=(), compare=False)

    def for_probes(self, backend: Backend) -> ToExecutorch:
        """Return the ordinary stage, with the test's config."""
        return ToExecutorch(self.config)

    def _run(self, state: LoweringState) -> CompiledProgram:
        state.edge, state.program = self.edge, self.manager
        _, notes = backend_config(self.config or ExecutorchBackendConfig(), state, False)
        return self.facts.compiled(
            state, self.data, data_files(self.manager), (*self.notes, *notes)
        )
