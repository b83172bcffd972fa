"""Questions about what the stages have made. Unlike a stage, a query changes nothing."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness.core.verdicts import Stage
from harness.graphs import fx
from harness.graphs.model import Arguments, Example
from harness.interfaces.backend import TosaGraphs
from harness.lowering.blame import blaming
from harness.lowering.fingerprint import digest
from harness.lowering.stages import Step
from harness.lowering.state import LoweringState
from harness.references.expected import ExpectedOutputs, expected_outputs
from harness.references.references import call_afresh, program_layouts
from harness.references.repeatability import repeatable_outputs


@dataclass(frozen=True)
class DigestModel(Step[str | None]):
    """Digests all that the module brings to a program. None if some of it cannot be seen."""

    stage = Stage.EAGER

    def _run(self, state: LoweringState) -> str | None:
        module = state.model.module
        with torch.random.fork_rng(devices=[]):
            behaviour = [
                (vars(example), call_afresh(module, example.arguments))
                for example in state.input_sets.examples
            ]
        try:
            return digest([state.float_export, behaviour, state.rule])
        except Exception:
            return None


@dataclass(frozen=True)
class GetArtifact(Step[Any]):
    """Return the module, exported program or program manager of `stage`, the latest one."""

    stage: Stage

    def _run(self, state: LoweringState) -> Any:
        match self.stage:
            case Stage.EAGER | Stage.QUANTIZE:
                return state.module
            case Stage.EXPORT:
                return state.exported
            case Stage.TO_EDGE:
                return state.lower([], keep_exported=True)
            case Stage.PARTITION:
                return state.edge
        return state.program


@dataclass(frozen=True)
class ListOperators(Step[list[str]]):
    """Names the operators in the graph of `stage`, the latest one, outside any delegate."""

    stage: Stage

    def _run(self, state: LoweringState) -> list[str]:
        artifact = GetArtifact(self.stage)._run(state)
        if isinstance(artifact, GraphModule):
            return fx.operators(artifact)
        if isinstance(artifact, torch.nn.Module):
            artifact = state.float_export
        elif not isinstance(artifact, ExportedProgram):
            artifact = artifact.exported_program()
        return fx.operators(artifact.graph_module)


@dataclass(frozen=True)
class PassesEdgeCheck(Step[bool]):
    """Say whether `to_edge`, as it is set up by default, takes the exported program."""

    stage = Stage.TO_EDGE

    def _run(self, state: LoweringState) -> bool:
        from harness.lowering.upstream import exir

        try:
            exir.to_edge(copy.deepcopy(state.exported))
        except Exception:
            return False
        return True


@dataclass(frozen=True)
class ComputeReferences(Step[tuple[ExpectedOutputs, TosaGraphs | None]]):
    """Works out what the program should return: on `inputs`, or else on the case's input sets."""

    stage = Stage.REFERENCE
    inputs: Arguments | None = None

    def _run(self, state: LoweringState) -> tuple[ExpectedOutputs, TosaGraphs | None]:
        references = state.references or state.read_references(state.export())
        references.follow_partition(state.program.exported_program().graph_module)
        examples, notes = state.input_sets.examples, state.input_sets.notes
        if self.inputs is not None:
            state.input_sets.require_fit(self.inputs)
            with blaming(Stage.EAGER):
                repeatable_outputs(state.model.module, self.inputs)
            examples, notes = [Example("given at run time", self.inputs, in_range=False)], []
        layouts = program_layouts(state.program.executorch_program)
        expected = expected_outputs(references, examples, layouts, state.seed, state.rule, notes)
        return expected, state.backend.tosa_graphs(state.blobs)
