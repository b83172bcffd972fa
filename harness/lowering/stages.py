"""The stages from a module to a program, each made of ExecuTorch's public calls.

A stage is a value: its fields are the caller's arguments, and calling it returns a typed answer.
So a session can send it to the lowering process, repeat it in another, and use it in a cache key.
"""

import contextlib
import copy
import dataclasses
import traceback
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch

from harness.core.errors import UsageError
from harness.core.toolchain_files import is_released_wheel
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs import fx
from harness.graphs.model import Arguments
from harness.graphs.tensors import cloned, to_values
from harness.lowering.blame import blaming, stage_failure
from harness.lowering.state import LoweringState
from harness.references.input_sets import InputSets
from harness.references.references import call_afresh, copy_module, works_in_place
from harness.references.repeatability import repeatable_outputs

Answer = TypeVar("Answer")


class Step(ABC, Generic[Answer]):
    """A stage, or a query about what the stages have made. `stage` is blamed if it raises."""

    stage: Stage

    @abstractmethod
    def _run(self, state: LoweringState) -> Answer:
        """Do the work. The answer must pickle."""

    def __call__(self, state: LoweringState) -> Answer:
        """Do the work on `state`, and return the answer. Raises Failure or UsageError."""
        with blaming(self.stage):
            return self._run(state)


@dataclass(frozen=True)
class RunEager(Step[None]):
    """Builds the module, checks that PyTorch can run and export it, and settles its input sets."""

    stage = Stage.EAGER

    def _run(self, state: LoweringState) -> None:
        torch.manual_seed(state.seed)
        model = state.make_model()
        state.model = model = dataclasses.replace(model, module=copy_module(model.module).eval())
        for example in model.examples:
            outputs = repeatable_outputs(model.module, example.arguments)
            if all(value.spec.kind == "other" for value in to_values(outputs)):
                raise Failure(Verdict.INVALID_CASE, "The module returns no tensor and no number")
        with blaming(Stage.EXPORT):
            state.float_export = state.export()
        with blaming(Stage.REFERENCE):
            state.own_operators = fx.own_operators(state.float_export.graph_module)
            state.input_sets = InputSets(model, state.float_export, state.seed)


@dataclass(frozen=True)
class QuantizeOutcome:
    """What the quantize stage did."""

    shortcut: str | None = None
    # The module's operators, if it computes with floats and the quantizer took none of them.
    untouched: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Quantize(Step[QuantizeOutcome]):
    """Calibrates and converts the module, with the back end's quantizer unless given another."""

    stage = Stage.QUANTIZE
    quantizer: Any = None
    calibration: Sequence[Arguments] | None = None
    per_channel: bool | None = None

    def _run(self, state: LoweringState) -> QuantizeOutcome:
        from harness.lowering.upstream import quantize_pt2e

        backend, quantizer, shortcut = state.backend, self.quantizer, None
        if quantizer is None and (quantizer := backend.quantizer(self.per_channel)) is None:
            return QuantizeOutcome()
        # With guards, the graph gains a call_module node that Arm's passes refuse.
        module = state.float_export.module(check_guards=False)
        has_floats = fx.computes_with_floats(module)
        if state.allows_shortcut and self.quantizer is None and is_released_wheel():
            shortcut = backend.prune_quantizer_patterns(quantizer, fx.operators(module))
        prepared = quantize_pt2e.prepare_pt2e(module, quantizer)
        self._calibrate(prepared, state)
        state.quantized = quantize_pt2e.convert_pt2e(prepared, fold_quantize=backend.folds_weights)
        if has_floats and not any("quantize" in name for name in fx.operators(state.quantized)):
            return QuantizeOutcome(shortcut, untouched=state.own_operators)
        return QuantizeOutcome(shortcut)

    def _calibrate(self, prepared: torch.nn.Module, state: LoweringState) -> None:
        given = [example.arguments for example in state.model.examples if example.in_range]
        for arguments in self.calibration or given:
            try:
                with torch.no_grad():
                    prepared(*cloned(arguments))
            except Exception:
                # Data that the module itself refuses is the case's fault.
                with blaming(Stage.EAGER):
                    call_afresh(state.model.module, arguments)
                raise


@dataclass(frozen=True)
class Export(Step[tuple[str, ...]]):
    """Exports the module. It answers with the names of the module's own operators."""

    stage = Stage.EXPORT

    def _run(self, state: LoweringState) -> tuple[str, ...]:
        state.exported = state.float_export if state.quantized is None else state.export()
        # Reading the graph now, before any pass, saves exporting it again. An error will recur.
        if not works_in_place(state.exported):
            with contextlib.suppress(Exception):
                state.references = state.read_references(state.exported)
        return state.own_operators


@dataclass(frozen=True)
class RunPasses(Step[None]):
    """Runs passes on the exported program, or queues them for the edge program."""

    stage: Stage
    passes: Sequence[Any]

    def _run(self, state: LoweringState) -> None:
        from harness.lowering.passes import for_edge, instantiate

        for given in self.passes:
            if self.stage is Stage.TO_EDGE:
                state.edge_passes.append(for_edge(given))
            else:
                # Private, but the only way to keep the signature in step with the graph.
                instance = instantiate(given, state.exported)
                state.exported = state.exported._transform_do_not_use(instance)


@dataclass(frozen=True)
class ToEdge(Step[None]):
    """Settles the edge config. The work comes later: the partitioner decides what is decomposed."""

    stage = Stage.TO_EDGE
    config: Any = None

    def _run(self, state: LoweringState) -> None:
        from harness.lowering.upstream import exir

        config = self.config
        if isinstance(config, dict):
            config = exir.EdgeCompileConfig(**config)
        state.edge_config = state.backend.edge_config() if config is None else config
        state.exported = state.backend.before_edge(state.exported)


@dataclass(frozen=True)
class PartitionOutcome:
    """What the partition stage did."""

    # If the back end's compiler is absent, what it is and how to get it.
    missing_compiler: str | None = None


@dataclass(frozen=True)
class Partition(Step[PartitionOutcome]):
    """Lowers to the edge dialect and compiles the delegates. `legacy` goes by `to_backend`."""

    stage = Stage.PARTITION
    partitioner: Any = None
    legacy: bool = False

    def _run(self, state: LoweringState) -> PartitionOutcome:
        backend = state.backend
        if self.partitioner is None and (absent := backend.missing_compiler()):
            with blaming(Stage.TO_EDGE):
                state.edge = state.lower([])
            return PartitionOutcome(missing_compiler=absent)
        chosen = backend.partitioner() if self.partitioner is None else self.partitioner
        partitioners = [] if chosen is None else chosen if isinstance(chosen, list) else [chosen]
        lower = _lower_by_to_backend if self.legacy else LoweringState.lower
        try:
            with backend.partitioning():
                state.edge = lower(state, partitioners)
        except (Failure, UsageError):
            raise
        except Exception as error:
            if not partitioners or _fails_alike_without_partitioner(state, error):
                raise stage_failure(Stage.TO_EDGE, error) from error
            raise
        return PartitionOutcome()


@dataclass(frozen=True)
class CompiledProgram:
    """A .pte file, and what was read from it."""

    data: bytes
    delegation: fx.Delegation
    # Whether the back end is one that delegates.
    must_delegate: bool
    settings: Mapping[str, str | int]


@dataclass(frozen=True)
class ToExecutorch(Step[CompiledProgram]):
    """Plans the memory and serializes the program."""

    stage = Stage.TO_EXECUTORCH
    config: Any = None

    def _run(self, state: LoweringState) -> CompiledProgram:
        if state.edge is None:
            with blaming(Stage.TO_EDGE):
                state.edge = state.lower([])
        module = state.edge.exported_program().graph_module
        delegation, delegates = fx.delegation(module), fx.lowered_modules(module)
        state.blobs = [bytes(delegate.processed_bytes) for delegate in delegates]
        settings = state.backend.compiled_settings(delegates)
        state.program = state.edge.to_executorch(self.config)
        data = bytes(state.program.buffer)
        return CompiledProgram(data, delegation, state.backend.delegates, settings)


def _lower_by_to_backend(state: LoweringState, partitioners: list[Any]) -> Any:
    from harness.lowering.upstream import exir

    edge = exir.to_edge(state.exported, compile_config=copy.copy(state.edge_config))
    if state.edge_passes:
        edge = edge.transform(state.edge_passes)
    for partitioner in partitioners:
        edge = edge.to_backend(partitioner)
    return edge


def _fails_alike_without_partitioner(state: LoweringState, error: Exception) -> bool:
    """Find which of two stages to name for `error`. The case has failed either way."""
    frames = traceback.walk_tb(error.__traceback__)
    if any(frame.f_code.co_name == "to_backend" for frame, _ in frames):
        return False
    try:
        state.lower([])
    except Exception as other:
        return type(other) is type(error)
    return False
