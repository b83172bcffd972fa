"""Questions about what the stages have made. Unlike a stage, a query changes nothing."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from harness.core.verdicts import Failure, Stage
from harness.graphs import fx
from harness.graphs.model import Example
from harness.interfaces.backend import TosaGraphs
from harness.judging.bundle import FORWARD, InputSet
from harness.lowering.blame import blaming
from harness.lowering.fingerprint import digest
from harness.lowering.stages import Step
from harness.lowering.state import LoweringState
from harness.references.branches import methods_with_every_branch_taken
from harness.references.expected import ExpectedOutputs, expected_outputs
from harness.references.program_interface import MethodInterface


@dataclass(frozen=True)
class GivenCalls:
    """One scenario that is given at run time. With `repeat`, a module with state gets it thrice."""

    calls: tuple[Example, ...]
    repeat: bool = False

    def examples(self, state: LoweringState) -> list[Example]:
        """Return the calls to make. Raises Failure, if the module or the program refuses one."""
        with blaming(Stage.EAGER):
            return state.scenarios.given_at_run_time(self.calls, repeat=self.repeat)

    def notes(self, state: LoweringState) -> list[str]:
        """Return sentences that say what the calls leave untested."""
        return []


@dataclass(frozen=True)
class DigestModel(Step[str | None]):
    """Digests all that the module brings to a program, and what it makes of its calls.

    The answer is None if some of it cannot be seen.
    """

    stage = Stage.EAGER
    given: GivenCalls | None = None

    def _run(self, state: LoweringState) -> str | None:
        scenarios, examples = state.scenarios, examples_of(state, self.given)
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
        references, notes = state.partitioned_references(), state.scenarios.notes
        examples, has_state = examples_of(state, self.given), bool(state.state_buffers)
        expected = expected_outputs(
            references, examples, state.interfaces(), state.rule, has_state=has_state
        )
        expected = replace(
            expected,
            notes=tuple(notes if self.given is None else self.given.notes(state)),
            why_unprobed=_why_unprobed(state),
            has_layers=fx.count_work(state.forward.float_export.graph_module) > 1,
        )
        return expected, state.backend.tosa_graphs(state.blobs)


@dataclass(frozen=True)
class FollowBranches(Step[frozenset[str]]):
    """Names the methods whose every branch runs: on the `given` calls, or else on the case's."""

    stage = Stage.REFERENCE
    given: GivenCalls | None = None

    def _run(self, state: LoweringState) -> frozenset[str]:
        exports = {name: method.export_to_read() for name, method in state.methods.items()}
        return methods_with_every_branch_taken(exports, examples_of(state, self.given))


@dataclass(frozen=True)
class ComputeOutputs(Step[tuple[tuple[InputSet, ...], MethodInterface, int]]):
    """Runs the float model and the quantized graph on samples of a data set, each call afresh.

    The answer holds an input set for each, the program's interface, and the number of changed
    inputs that come before the module's own outputs.
    """

    stage = Stage.REFERENCE
    samples: tuple[Example, ...]

    def _run(self, state: LoweringState) -> tuple[tuple[InputSet, ...], MethodInterface, int]:
        references = state.partitioned_references()[FORWARD]
        interface, sets = state.interfaces()[FORWARD], []
        for sample in self.samples:
            try:
                with blaming(Stage.EAGER):
                    state.scenarios.require_fit(sample)
                    sets.append(interface.adapt(references.outputs_only(sample)))
            except Failure as failure:
                failure.message = f"The dataset's {sample.label} is invalid. {failure.message}"
                raise
        return tuple(sets), interface, len(references.changed_inputs)


@dataclass(frozen=True)
class HasQuantizer(Step[bool]):
    """Says whether the target has a quantizer of its own."""

    stage = Stage.QUANTIZE

    def _run(self, state: LoweringState) -> bool:
        return state.backend.quantizer(None) is not None


def examples_of(state: LoweringState, given: GivenCalls | None) -> list[Example]:
    """Return the `given` calls, or else the case's own. Raises Failure if one is invalid."""
    return state.scenarios.examples if given is None else given.examples(state)


def _why_unprobed(state: LoweringState) -> str | None:
    if state.state_buffers or len(state.methods) > 1:
        return "only a module with one method and no state can be probed"
    if state.references()[FORWARD].changed_inputs:
        return "a module that changes its inputs cannot be probed"
    return None
