"""The stages from a module to a program, each made of ExecuTorch's public calls.

A stage is a value: its fields are the caller's arguments, and calling it returns a typed answer.
So a session can send it to the lowering process, repeat it in another, and use it in a cache key.
"""

import contextlib
import copy
import dataclasses
import io
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch.export import ExportedProgram

from harness.core.errors import UsageError
from harness.core.toolchain_files import is_released_wheel
from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs import fx, reached
from harness.graphs.case_hashes import module_hash, short_hash
from harness.graphs.decomposed import SourceCall, decomposed_uses, source_calls
from harness.graphs.layers import without_observers
from harness.graphs.model import Example, method_module
from harness.graphs.tensors import to_values
from harness.interfaces.backend import Backend, Estimates
from harness.judging.bundle import FORWARD
from harness.lowering.backend_config import backend_config, data_files
from harness.lowering.blame import blaming, stage_failure
from harness.lowering.calibration import calibrate
from harness.lowering.state import LoweringState, MethodState
from harness.references.references import changed_buffers, copy_module, works_in_place
from harness.references.repeatability import repeatable_outputs
from harness.references.scenarios import Scenarios

Answer = TypeVar("Answer")
# The name of the .ptd file that holds the delegates' weights.
_DATA_FILE = "weights"


class Step(ABC, Generic[Answer]):
    """A stage, or a query about what the stages have made. `stage` is blamed if it raises."""

    stage: Stage

    @abstractmethod
    def _run(self, state: LoweringState) -> Answer:
        """Do the work. The answer must pickle."""

    def for_probes(self, backend: Backend) -> "Step[Answer]":
        """Return the step that takes this one's place when the probed graph is lowered."""
        return self

    def __call__(self, state: LoweringState) -> Answer:
        """Do the work on `state`, and return the answer. Raises Failure or UsageError."""
        # Autograd refuses a graph that writes a layer's result into a buffer.
        grad = torch.set_grad_enabled(torch.is_grad_enabled() and not state.state_buffers)
        with blaming(self.stage), grad:
            return self._run(state)


@dataclass(frozen=True)
class EagerOutcome:
    """The names of a module's own operators, and the hashes of the module and of its inputs."""

    operators: tuple[str, ...]
    module_hash: str
    inputs_hash: str


@dataclass(frozen=True)
class RunEager(Step[EagerOutcome]):
    """Builds the module, checks that PyTorch can run and export it, and settles its calls."""

    stage = Stage.EAGER

    def _run(self, state: LoweringState) -> EagerOutcome:
        torch.manual_seed(state.seed)
        model = state.make_model()
        module = copy_module(model.module, share_parameters=state.is_forked).eval()
        state.model = model = dataclasses.replace(model, module=module)
        shapes = {FORWARD: model.dynamic_shapes, **model.method_shapes}
        state.methods = {
            name: MethodState(
                method_module(model.module, name), arguments, shapes.get(name), model.strict
            )
            for name, arguments in model.first_arguments.items()
        }
        returns_data = False
        for example in model.examples:
            module = state.methods[example.method].float_module
            outputs = to_values(repeatable_outputs(module, example.arguments))
            returns_data |= any(value.spec.kind != "other" for value in outputs)
        if not returns_data:
            raise Failure(Verdict.INVALID_CASE, "The module returns no tensor and no number")
        with blaming(Stage.EXPORT):
            for method in state.methods.values():
                method.float_export = method.export()
                method.source_calls = source_calls(method.float_export)
        exports = {name: method.float_export for name, method in state.methods.items()}
        state.state_buffers = _state_buffers(exports.values(), model.strict)
        with blaming(Stage.REFERENCE):
            own = (fx.own_operators(exported.graph_module) for exported in exports.values())
            state.own_operators = tuple(sorted({name for names in own for name in names}))
            state.scenarios = Scenarios(model, exports, state.state_buffers, state.seed)
            hashes = module_hash(exports.values()), short_hash([model.examples, model.calls])
        return EagerOutcome(state.own_operators, *hashes)


def _state_buffers(exports: Iterable[ExportedProgram], strict: bool) -> list[str]:
    """Name the buffers that any method changes. `to_edge` starts by finding them in this way."""
    try:
        return sorted({name for exported in exports for name in changed_buffers(exported)})
    except Exception as error:
        failure = stage_failure(Stage.EXPORT, error)
        if not strict:
            failure.message += "\nIf your own export passes strict=True, give that option here too"
        raise failure from error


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
    calibration: Iterable[Example] | None = None
    per_channel: bool | None = None

    def _run(self, state: LoweringState) -> QuantizeOutcome:
        from harness.lowering.upstream import quantize_pt2e

        backend, shortcut, has_floats = state.backend, None, False
        prepared = {}
        for name, method in state.methods.items():
            quantizer = self.quantizer
            if quantizer is None and (quantizer := backend.quantizer(self.per_channel)) is None:
                return QuantizeOutcome()
            # With guards, the graph gains a call_module node that Arm's passes refuse.
            module = method.float_export.module(check_guards=False)
            has_floats |= fx.computes_with_floats(module)
            _spare_quantized_layers(module)
            if state.allows_shortcut and self.quantizer is None and is_released_wheel():
                pruned = backend.prune_quantizer_patterns(quantizer, fx.operators(module))
                shortcut = pruned or shortcut
            prepared[name] = quantize_pt2e.prepare_pt2e(module, quantizer)
        calibrate(prepared, self.calibration, state)
        operators = []
        for name, method in state.methods.items():
            method.float_graph, fold = without_observers(prepared[name]), backend.folds_weights
            method.quantized = quantize_pt2e.convert_pt2e(prepared[name], fold_quantize=fold)
            operators += fx.operators(method.quantized)
        if has_floats and not any("quantize" in name for name in operators):
            return QuantizeOutcome(shortcut, untouched=state.own_operators)
        return QuantizeOutcome(shortcut)


@dataclass(frozen=True)
class Export(Step[None]):
    """Exports each method. `data_file` marks the weights that a delegate takes for a .ptd file."""

    stage = Stage.EXPORT
    data_file: bool = False

    def _run(self, state: LoweringState) -> None:
        for method in state.methods.values():
            method.exported = method.float_export if method.quantized is None else method.export()
            # Reading the graph before any pass saves exporting it again. An error will recur.
            if not works_in_place(method.exported):
                with contextlib.suppress(Exception):
                    method.references = state.read_references(method, method.exported)
            if self.data_file:
                from executorch.exir.passes import external_constants_pass

                module = method.exported.module(check_guards=False)
                external_constants_pass.delegate_external_constants_pass_unlifted(
                    module, lambda node: _DATA_FILE
                )
                method.exported = method.export(module)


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
        for method in state.methods.values():
            method.exported = state.backend.before_edge(method.exported)


@dataclass(frozen=True)
class PartitionOutcome:
    """What the partition stage did."""

    # If the back end's compiler is absent, what it is and how to get it.
    missing_compiler: str | None = None
    # Without the compiler, the operators that would have gone to the partitioner.
    edge_operators: tuple[str, ...] = ()
    # The operators that the back end declares, or why they could not be read.
    declared: tuple[str, ...] = ()
    declaration_error: str | None = None


@dataclass(frozen=True)
class Partition(Step[PartitionOutcome]):
    """Lowers to the edge dialect and compiles the delegates. `legacy` goes by `to_backend`."""

    stage = Stage.PARTITION
    partitioner: Any = None
    legacy: bool = False

    def partitioners(self, backend: Backend) -> list[Any]:
        """Return the partitioners that were given, or else the back end's own."""
        chosen = backend.partitioner() if self.partitioner is None else self.partitioner
        return [] if chosen is None else chosen if isinstance(chosen, list) else [chosen]

    def for_probes(self, backend: Backend) -> "Partition":
        """Return the same step, with the back end's partitioners for probes."""
        own = map(backend.partitioner_for_probes, self.partitioners(backend))
        return dataclasses.replace(self, partitioner=list(own))

    def _run(self, state: LoweringState) -> PartitionOutcome:
        outcome = self._partition(state)
        try:
            declared = filter(fx.is_computation, state.backend.declared_operators())
            return dataclasses.replace(outcome, declared=tuple(sorted(set(declared))))
        # A table that cannot be read is no fault of the case.
        except Exception as error:
            return dataclasses.replace(outcome, declaration_error=repr(error))

    def _partition(self, state: LoweringState) -> PartitionOutcome:
        backend = state.backend
        if self.partitioner is None and (absent := backend.missing_compiler()):
            with blaming(Stage.TO_EDGE):
                state.edge = state.lower([])
            graphs = (state.edge.exported_program(name).graph_module for name in state.methods)
            names = {name for graph in graphs for name in fx.operators(graph)}
            return PartitionOutcome(absent, tuple(sorted(filter(fx.is_computation, names))))
        partitioners = self.partitioners(backend)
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
    # The .ptd files, by name without the suffix.
    data_files: Mapping[str, bytes] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    estimates: Estimates | None = None
    # For each method, what its delegates compute or, if the back end has none, its kernels.
    operator_uses: dict[str, set[reached.OperatorUse]] = field(default_factory=dict)


@dataclass(frozen=True)
class DelegateFacts:
    """What is read from a partitioned edge program, before `to_executorch` rewrites it."""

    delegation: fx.Delegation
    blobs: list[bytes]
    settings: Mapping[str, str | int]
    estimates: Estimates | None
    operators: Mapping[str, set[reached.OperatorUse]]

    @classmethod
    def read(
        cls, backend: Backend, edge: Any, methods: Mapping[str, Sequence[SourceCall]]
    ) -> "DelegateFacts":
        """Read ExecuTorch's program manager `edge`. Each of `methods` has its module's calls."""
        modules = {name: edge.exported_program(name).graph_module for name in methods}
        delegates = [own for module in modules.values() for own in fx.lowered_modules(module)]
        return cls(
            fx.delegation(*modules.values(), rejections=backend.rejections()),
            [bytes(delegate.processed_bytes) for delegate in delegates],
            backend.compiled_settings(delegates),
            backend.estimates(delegates),
            {
                name: {*reached.in_delegates(module), *decomposed_uses(methods[name], module)}
                for name, module in modules.items()
            },
        )

    def compiled(
        self, state: LoweringState, data: bytes, files: Mapping[str, bytes], notes: tuple[str, ...]
    ) -> CompiledProgram:
        """Describe `state.program`, which is the .pte `data` with the .ptd `files`."""
        state.blobs, delegates = self.blobs, state.backend.delegates
        operators = dict(self.operators)
        for name in () if delegates else state.methods:
            operators[name] = reached.as_kernels(state.program.exported_program(name).graph_module)
        return CompiledProgram(
            data, self.delegation, delegates, self.settings, files, notes, self.estimates, operators
        )


@dataclass(frozen=True)
class ToExecutorch(Step[CompiledProgram]):
    """Plans the memory and serializes the program."""

    stage = Stage.TO_EXECUTORCH
    config: Any = None
    data_file: bool = False

    def _run(self, state: LoweringState) -> CompiledProgram:
        if state.edge is None:
            with blaming(Stage.TO_EDGE):
                state.edge = state.lower([])
        sources = {name: method.source_calls for name, method in state.methods.items()}
        facts = DelegateFacts.read(state.backend, state.edge, sources)
        for method in state.methods.values():
            for io_pass in method.io_passes:
                io_pass.store_scales(state.edge)
        config, notes = backend_config(self.config, state, self.data_file)
        state.program = state.edge.to_executorch(config)
        # Not `buffer`, of which the program would keep a copy.
        state.program.write_to_file(file := io.BytesIO())
        data, files = file.getvalue(), data_files(state.program)
        if self.data_file and not files:
            raise Failure(Verdict.LOWERING_ERROR, "No weight was put in a data file, as was asked")
        return facts.compiled(state, data, files, notes)


def _spare_quantized_layers(module: torch.fx.GraphModule) -> None:
    """Mark the layers that torchao's `quantize_` has quantized, which quantizers then skip."""
    from torchao.quantization.pt2e.quantizer import QuantizationAnnotation

    for node in fx.calls(module):
        if [fx.family(source) for source in node.all_input_nodes[:2]] == ["dequantize_affine"] * 2:
            node.meta["quantization_annotation"] = QuantizationAnnotation(_annotated=True)


def _lower_by_to_backend(state: LoweringState, partitioners: list[Any]) -> Any:
    from harness.lowering.upstream import exir

    programs, passes = state.programs_and_passes()
    edge = exir.to_edge(programs, compile_config=copy.copy(state.edge_config))
    if passes:
        edge = edge.transform(passes)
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
