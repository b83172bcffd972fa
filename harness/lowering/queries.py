"""Questions about what the stages have made. Unlike a stage, a query changes nothing."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from harness.core.verdicts import Stage
from harness.graphs import fx
from harness.graphs.model import Example
from harness.interfaces.backend import TosaGraphs
from harness.lowering.blame import blaming
from harness.lowering.fingerprint import digest
from harness.lowering.stages import Step
from harness.lowering.state import LoweringState
from harness.references.expected import ExpectedOutputs, expected_outputs
from harness.references.program_interface import IntegerForms, method_interfaces


@dataclass(frozen=True)
class GivenCalls:
    """One scenario that is given at run time. With `repeat`, a module with state gets it thrice."""

    calls: tuple[Example, ...]
    repeat: bool = False

    def examples(self, state: LoweringState) -> list[Example]:
        """Return the calls to make. Raises Failure, if the module or the program refuses one."""
        with blaming(Stage.EAGER):
            return state.scenarios.given_at_run_time(self.calls, repeat=self.repeat)


@dataclass(frozen=True)
class DigestModel(Step[str | None]):
    """Digests all that the module brings to a program, and what it makes of its calls.

    The answer is None if some of it cannot be seen.
    """

    stage = Stage.EAGER
    given: GivenCalls | None = None

    def _run(self, state: LoweringState) -> str | None:
        scenarios = state.scenarios
        examples = scenarios.examples if self.given is None else self.given.examples(state)
        with torch.random.fork_rng(devices=[]):
            behaviour = list(zip(examples, scenarios.eager_outputs(examples), strict=True))
        exports = {name: method.float_export for name, method in state.methods.items()}
        try:
            return digest([exports, state.model.examples, behaviour, state.rule])
        except Exception:
            return None


@dataclass(frozen=True)
class GetArtifact(Step[Any]):
    """Returns what `stage`, the latest one, made. Before `to_edge`, that is `forward`'s alone."""

    stage: Stage

    def _run(self, state: LoweringState) -> Any:
        match self.stage:
            case Stage.EAGER | Stage.QUANTIZE:
                return state.forward.module
            case Stage.EXPORT:
                return state.forward.exported
            case Stage.TO_EDGE:
                return state.lower([], keep_exported=True)
            case Stage.PARTITION:
                return state.edge
        return state.program


@dataclass(frozen=True)
class ListOperators(Step[list[str]]):
    """Names the operators in the graphs of `stage`, the latest one, outside any delegate."""

    stage: Stage

    def _run(self, state: LoweringState) -> list[str]:
        methods = state.methods.values()
        if self.stage in (Stage.EAGER, Stage.QUANTIZE):
            graphs = [method.quantized or method.float_export.graph_module for method in methods]
        elif self.stage is Stage.EXPORT:
            graphs = [method.exported.graph_module for method in methods]
        else:
            manager = GetArtifact(self.stage)._run(state)
            graphs = [manager.exported_program(name).graph_module for name in state.methods]
        return [name for graph in graphs for name in fx.operators(graph)]


@dataclass(frozen=True)
class PassesEdgeCheck(Step[bool]):
    """Say whether `to_edge`, as it is set up by default, takes the exported program."""

    stage = Stage.TO_EDGE

    def _run(self, state: LoweringState) -> bool:
        from harness.lowering.upstream import exir

        try:
            exir.to_edge(copy.deepcopy(state.forward.exported))
        except Exception:
            return False
        return True


@dataclass(frozen=True)
class ComputeReferences(Step[tuple[ExpectedOutputs, TosaGraphs | None]]):
    """Works out what the program should return: on the `given` calls, or else on the case's."""

    stage = Stage.REFERENCE
    given: GivenCalls | None = None

    def _run(self, state: LoweringState) -> tuple[ExpectedOutputs, TosaGraphs | None]:
        references, integers = state.references(), {}
        for name, method in state.methods.items():
            references[name].follow_partition(state.program.exported_program(name).graph_module)
            integers[name] = IntegerForms()
            for io_pass in method.io_passes:
                integers[name].inputs.update(io_pass.forms.inputs)
                integers[name].outputs.update(io_pass.forms.outputs)
        examples, notes = state.scenarios.examples, state.scenarios.notes
        if self.given is not None:
            examples, notes = self.given.examples(state), []
        interfaces = method_interfaces(state.program.executorch_program, integers)
        has_state = bool(state.state_buffers)
        expected = expected_outputs(
            references, examples, interfaces, state.seed, state.rule, has_state=has_state
        )
        expected = replace(expected, notes=(*expected.notes, *notes))
        return expected, state.backend.tosa_graphs(state.blobs)
