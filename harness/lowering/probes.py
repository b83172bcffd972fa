"""Queries that lower a model again with probes, and work out each layer's references.

They need only the stages before `export`, and leave those of the shipped program alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.values import Values
from harness.core.verdicts import Stage
from harness.graphs.tensors import to_values
from harness.interfaces.device import Device
from harness.judging.bundle import FORWARD, InputSet, OutputRule, ProbedLayer
from harness.lowering.queries import GivenCalls, examples_of
from harness.lowering.stages import Step
from harness.lowering.state import LoweringState
from harness.references.layer_references import LayerReferences, described_layers
from harness.references.program_interface import MethodInterface
from harness.references.references import call_afresh


@dataclass(frozen=True)
class ProbedProgram:
    """A program that returns each layer's result, after the model's own outputs."""

    data: bytes
    data_files: Mapping[str, bytes]
    interface: MethodInterface
    # The steps that XNNPACK takes, and computes otherwise than the graph says.
    xnnpack_steps: tuple[str, ...]
    # What runs it where the device is held to a TOSA graph, which is then probed in its place.
    tosa_device: Device | None


@dataclass(frozen=True)
class LowerProbed(Step[ProbedProgram]):
    """Takes the probed graph through `stages`, which are the shipped program's from `export` on.

    So the user's passes and partitioners act on both programs, and so does any fault of theirs.
    """

    stage = Stage.REFERENCE
    stages: Sequence[Step[Any]]

    def _run(self, state: LoweringState) -> ProbedProgram:
        probed = state.with_graph(state.layered_graph.probed())
        backend = probed.backend
        for step in self.stages:
            program: Any = step.for_probes(backend)(probed)
        return ProbedProgram(
            program.data,
            program.data_files,
            probed.interfaces()[FORWARD],
            tuple(sorted(probed.partitioned_references()[FORWARD].xnnpack_steps)),
            backend.device_for_probes(),
        )


@dataclass(frozen=True)
class DescribeLayers(Step[tuple[tuple[ProbedLayer, ...], tuple[InputSet, ...]]]):
    """Answers with the layers, and with what the probed graph takes and returns in PyTorch."""

    stage = Stage.REFERENCE
    given: GivenCalls | None
    interface: MethodInterface

    def _run(self, state: LoweringState) -> tuple[tuple[ProbedLayer, ...], tuple[InputSet, ...]]:
        graph, examples = state.layered_graph, examples_of(state, self.given)
        probed = graph.probed()
        sets = (
            InputSet(
                example.label,
                example.in_range,
                to_values(example.arguments),
                to_values(call_afresh(probed, example.arguments)[1]),
            )
            for example in examples
        )
        layers = described_layers(graph, state.forward.float_graph, examples)
        return layers, tuple(map(self.interface.adapt, sets))


@dataclass(frozen=True)
class ComputeLayerReferences(Step[tuple[tuple[InputSet, ...], tuple[OutputRule, ...]]]):
    """Works out each layer's rule, and its references from what the probed program returned."""

    stage = Stage.REFERENCE
    given: GivenCalls | None
    interface: MethodInterface
    xnnpack_steps: tuple[str, ...]
    # For each input set.
    observed: Sequence[Values]

    def _run(self, state: LoweringState) -> tuple[tuple[InputSet, ...], tuple[OutputRule, ...]]:
        references = LayerReferences(state.layered_graph, self.xnnpack_steps, state.arithmetic)
        sets = tuple(
            self.interface.adapt(references.input_set(example, self.interface.as_module(values)))
            for example, values in zip(examples_of(state, self.given), self.observed, strict=True)
        )
        return sets, self.interface.adapt_rules(references.rules)
