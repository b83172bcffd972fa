"""The stages from a module to a program, made of ExecuTorch's public calls."""

import contextlib
import copy
import dataclasses
import functools
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness.bundle import InputSet, OutputRule
from harness.errors import UsageError
from harness.lowering import graphs, swaying
from harness.lowering.backend import Backend, TosaGraphs
from harness.lowering.fingerprint import digest
from harness.lowering.input_sets import InputSets
from harness.lowering.references import (
    References,
    call_afresh,
    copy_module,
    program_layouts,
    works_in_place,
)
from harness.lowering.repeatability import repeatable_outputs
from harness.lowering.subject import Arguments, Example, Subject
from harness.lowering.tensors import cloned, to_values
from harness.rules.table import QUANTIZED_SWAYING, rule_named
from harness.steps import blaming, stage_failure
from harness.toolchain_files import is_released_wheel
from harness.verdicts import Failure, Stage, Verdict


@dataclass(frozen=True)
class Lowered:
    """All that leaves the lowering process."""

    sets: tuple[InputSet, ...]
    rules: tuple[OutputRule, ...]
    tosa: TosaGraphs | None
    # What a reader of the result should know.
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Quantized:
    """What the quantize stage did."""

    shortcut: str | None = None
    # The module's operators, if it computes with floats and the quantizer took none of them.
    untouched: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Program:
    """A .pte file, and what was read from it."""

    data: bytes
    delegation: graphs.Delegation
    # Whether the back end is one that delegates.
    must_delegate: bool
    settings: Mapping[str, str | int]


class Lowering:
    """Holds the state between stages. The Tester sees to their order."""

    def __init__(
        self,
        load_backend: Callable[[], Backend],
        make_subject: Callable[[], Subject],
        seed: int,
        rule: str | None,
        shortcuts: bool,
    ) -> None:
        self._load_backend = load_backend
        self._rule = rule
        self._shortcuts = shortcuts
        self._unused_export: ExportedProgram | None = None
        self._references: References | None = None
        self._make_subject = make_subject
        self._seed = seed
        self._stage = Stage.EAGER
        self._quantized: GraphModule | None = None
        self._edge_passes: list[Any] = []

    def eager(self) -> None:
        torch.manual_seed(self._seed)
        subject = self._make_subject()
        self._subject = dataclasses.replace(subject, module=copy_module(subject.module).eval())
        for example in subject.examples:
            outputs = repeatable_outputs(self._subject.module, example.arguments)
            if not any(value.spec.kind != "other" for value in to_values(outputs)):
                raise Failure(Verdict.INVALID_CASE, "The module returns no tensor and no number")

    def first_export(self) -> None:
        """Exports the module as it was given. The next stage to need that takes it over."""
        self._unused_export = self._export_module()

    def fingerprint(self) -> str | None:
        """Of all that the module brings to a program and its references. Needs only torch."""
        module = self._subject.module
        with torch.random.fork_rng(devices=[]), blaming(Stage.EAGER):
            behaviour = [
                (each.label, each.in_range, each.arguments, call_afresh(module, each.arguments))
                for each in self._input_sets.examples
            ]
        try:
            return digest([self._unused_export, behaviour, self._rule])
        # Whatever cannot be digested is lowered afresh.
        except Exception:
            return None

    def quantize(
        self, quantizer: Any, calibration: Iterable[Arguments] | None, per_channel: bool | None
    ) -> Quantized:
        from harness.lowering.upstream import quantize_pt2e

        self._stage = Stage.QUANTIZE
        may_hasten = self._shortcuts and quantizer is None and is_released_wheel()
        if quantizer is None and (quantizer := self._backend.quantizer(per_channel)) is None:
            return Quantized()
        # With guards, the graph gains a call_module node that Arm's passes refuse.
        module = self._export_module().module(check_guards=False)
        has_floats = graphs.computes_with_floats(module)
        shortcut = self._backend.hasten(quantizer, graphs.operators(module)) if may_hasten else None
        prepared = quantize_pt2e.prepare_pt2e(module, quantizer)
        if calibration is None:
            calibration = [each.arguments for each in self._subject.examples if each.in_range]
        with torch.no_grad():
            for arguments in calibration:
                try:
                    prepared(*cloned(arguments))
                except Exception:
                    # Data that the module itself refuses is the case's fault.
                    with blaming(Stage.EAGER):
                        call_afresh(self._subject.module, arguments)
                    raise
        fold = self._backend.folds_weights
        self._quantized = quantize_pt2e.convert_pt2e(prepared, fold_quantize=fold)
        if has_floats and not any("quantize" in name for name in graphs.operators(self._quantized)):
            return Quantized(shortcut, self._own_operators)
        return Quantized(shortcut)

    def export(self) -> tuple[str, ...]:
        self._stage = Stage.EXPORT
        quantized = self._quantized
        self._exported = self._export_module() if quantized is None else self._export(quantized)
        # Reading the graph now, before any pass, saves exporting it again.
        if not works_in_place(self._exported):
            with contextlib.suppress(Exception):
                self._references = self._read_references(self._exported)
        return self._own_operators

    def passes_the_edge_check(self) -> bool:
        """Whether to_edge, as it is set up by default, takes the exported program."""
        from harness.lowering.upstream import exir

        try:
            exir.to_edge(copy.deepcopy(self._exported))
        except Exception:
            return False
        return True

    def run_passes(self, passes: Sequence[Any]) -> None:
        from harness.lowering.passes import for_edge, instantiate

        for given in passes:
            if self._stage is Stage.TO_EDGE:
                self._edge_passes.append(for_edge(given))
            else:
                # Private, but the only way to keep the signature in step with the graph.
                instance = instantiate(given, self._exported)
                self._exported = self._exported._transform_do_not_use(instance)

    def to_edge(self, config: Any) -> None:
        """Only takes note: which operators get decomposed depends on the partitioner."""
        from harness.lowering.upstream import exir

        self._stage = Stage.TO_EDGE
        config = exir.EdgeCompileConfig(**config) if isinstance(config, dict) else config
        self._edge_config = self._backend.edge_config() if config is None else config
        self._exported = self._backend.before_edge(self._exported)

    def partition(self, partitioner: Any, legacy: bool) -> str | None:
        """Returns the compiler that it lacked, if any."""
        if partitioner is None and (absent := self._backend.missing_compiler()):
            with blaming(Stage.TO_EDGE):
                self._lower(self._exported, [])
            return absent
        chosen = self._backend.partitioner() if partitioner is None else partitioner
        partitioners = [] if chosen is None else chosen if isinstance(chosen, list) else [chosen]
        try:
            with self._backend.partitioning():
                if legacy:
                    self._edge = self._lower_by_to_backend(partitioners)
                else:
                    self._edge = self._lower(self._exported, partitioners)
        except (Failure, UsageError):
            raise
        except Exception as error:
            if not partitioners or self._fails_alike_without_partitioner(error):
                raise stage_failure(Stage.TO_EDGE, error) from error
            raise
        self._stage = Stage.PARTITION
        return None

    def to_executorch(self, config: Any) -> Program:
        if self._stage is Stage.TO_EDGE:
            with blaming(Stage.TO_EDGE):
                self._edge = self._lower(self._exported, [])
        module = self._edge.exported_program().graph_module
        delegation, delegates = graphs.delegation(module), graphs.lowered_modules(module)
        self._blobs = [bytes(delegate.processed_bytes) for delegate in delegates]
        settings = self._backend.compiled_settings(delegates)
        self._program = self._edge.to_executorch(config)
        self._stage = Stage.TO_EXECUTORCH
        return Program(bytes(self._program.buffer), delegation, self._backend.delegates, settings)

    def artifact(self) -> Any:
        """What the latest stage made."""
        match self._stage:
            case Stage.EAGER | Stage.QUANTIZE:
                return self._source
            case Stage.EXPORT:
                return self._exported
            case Stage.TO_EDGE:
                return self._lower(copy.deepcopy(self._exported), [])
            case Stage.PARTITION:
                return self._edge
        return self._program

    def operators(self) -> list[str]:
        artifact = self.artifact()
        if isinstance(artifact, GraphModule):
            return graphs.operators(artifact)
        if isinstance(artifact, torch.nn.Module):
            artifact = self._export(artifact)
        elif not isinstance(artifact, ExportedProgram):
            artifact = artifact.exported_program()
        return graphs.operators(artifact.graph_module)

    def references(self, inputs: Arguments | None) -> Lowered:
        references = self._references or self._read_references(self._export(self._source))
        references.follow_partition(self._program.exported_program().graph_module)
        examples = self._input_sets.examples if inputs is None else [self._other_example(inputs)]
        layouts = program_layouts(self._program.executorch_program)
        sets = tuple(references.input_set(example, layouts) for example in examples)
        generator = torch.Generator().manual_seed(self._seed)
        nudged = functools.partial(references.nudged, examples, generator)
        if self._rule == QUANTIZED_SWAYING.name:
            sets, rules, notes = swaying.allow_for_sway(sets, references.rules, nudged)
        else:
            rules, notes = references.rules, swaying.hints(sets, references.rules, nudged)
        if references.mutates_buffers:
            notes = [_STATE_NOTE, *notes]
        if inputs is None:
            notes = [*notes, *self._input_sets.notes]
        tosa = self._backend.tosa_graphs(self._blobs)
        return Lowered(sets, rules, tosa, tuple(notes))

    @functools.cached_property
    def _backend(self) -> Backend:
        return self._load_backend()

    def _read_references(self, exported: ExportedProgram) -> References:
        named = None if self._rule is None else rule_named(self._rule)
        export = functools.partial(self._export, self._source)
        half = self._backend.computes_in_half
        return References(self._subject.module, self._quantized, exported, export, named, half)

    def _export_module(self) -> ExportedProgram:
        """The first export also settles the examples, for its ranges bound those derived."""
        if self._unused_export is not None:
            exported, self._unused_export = self._unused_export, None
            return exported
        subject = self._subject
        exported = self._export(subject.module)
        # Before a quantizer has decomposed any.
        self._own_operators = graphs.own_operators(exported.graph_module)
        with blaming(Stage.REFERENCE):
            self._input_sets = InputSets(subject, exported, self._seed)
        return exported

    @property
    def _source(self) -> torch.nn.Module:
        return self._subject.module if self._quantized is None else self._quantized

    def _export(self, module: torch.nn.Module) -> ExportedProgram:
        """Of a copy: a program shares its weights with its module, and passes may change them."""
        arguments = cloned(self._subject.examples[0].arguments)
        shapes = self._subject.dynamic_shapes
        return torch.export.export(copy_module(module), arguments, dynamic_shapes=shapes)

    def _lower(self, exported: ExportedProgram, partitioners: list[Any]) -> Any:
        from harness.lowering.upstream import exir

        return exir.to_edge_transform_and_lower(
            exported,
            transform_passes=self._edge_passes or None,
            partitioner=partitioners or None,
            compile_config=copy.copy(self._edge_config),
        )

    def _lower_by_to_backend(self, partitioners: list[Any]) -> Any:
        from harness.lowering.upstream import exir

        edge = exir.to_edge(self._exported, compile_config=copy.copy(self._edge_config))
        if self._edge_passes:
            edge = edge.transform(self._edge_passes)
        for partitioner in partitioners:
            edge = edge.to_backend(partitioner)
        return edge

    def _fails_alike_without_partitioner(self, error: Exception) -> bool:
        """Finds which of two stages to name for `error`. The case has failed either way."""
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code.co_name == "to_backend" for frame, _ in frames):
            return False
        try:
            self._lower(self._exported, [])
        except Exception as other:
            return type(other) is type(error)
        return False

    def _other_example(self, inputs: Arguments) -> Example:
        self._input_sets.require_fit(inputs)
        with blaming(Stage.EAGER):
            repeatable_outputs(self._subject.module, inputs)
        return Example("given at run time", inputs, in_range=False)


_STATE_NOTE = (
    "The module changes a buffer. ExecuTorch stores no initial value for one unless "
    "to_executorch is given a config with InitializedMutableBufferPass."
)
