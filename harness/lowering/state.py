"""What the stages have made so far. It lives in the lowering process, and never leaves it."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness.graphs.decomposed import SourceCall
from harness.graphs.layers import LayeredGraph, quantized_ends
from harness.graphs.model import Arguments, ModelUnderTest, split_arguments
from harness.graphs.tensors import cloned
from harness.interfaces.backend import Backend
from harness.judging.bundle import FORWARD
from harness.judging.rules import rule_named
from harness.references.layer_references import layer_ends
from harness.references.program_interface import IntegerForms, MethodInterface, method_interfaces
from harness.references.references import References, copy_module, functional, works_in_place
from harness.references.scenarios import Scenarios
from harness.references.traced import Arithmetic


@dataclass
class MethodState:
    """One method on its way into the program."""

    # Its `forward` is this method.
    float_module: torch.nn.Module
    arguments: Arguments
    dynamic_shapes: Any
    strict: bool = False
    # Set by RunEager.
    float_export: ExportedProgram = field(init=False)
    source_calls: Sequence[SourceCall] = ()
    quantized: GraphModule | None = None
    # The float model, with the nodes that the quantized graph has under the same names.
    float_graph: GraphModule | None = None
    # Set by Export.
    exported: ExportedProgram = field(init=False)
    references: References | None = None
    edge_passes: list[Any] = field(default_factory=list)
    # Those of the passes, before or after partitioning, that make inputs and outputs integers.
    io_passes: list[Any] = field(default_factory=list)

    @property
    def module(self) -> torch.nn.Module:
        """The module that is lowered: the quantized one, if there is one."""
        return self.float_module if self.quantized is None else self.quantized

    def export(self, module: torch.nn.Module | None = None) -> ExportedProgram:
        """Export a copy of `module`, or else of the method's own, which passes may then change."""
        return self._exported(copy_module(self.module if module is None else module))

    def export_to_read(self) -> ExportedProgram:
        """Export the method for the references. It shares the weights, so no pass may see it."""
        exported = self._exported(copy_module(self.module, share_parameters=True))
        # In place of the copies that it was traced with, which may be large.
        exported.example_inputs = split_arguments(self.arguments)
        return exported

    def _exported(self, module: torch.nn.Module) -> ExportedProgram:
        positional, keywords = split_arguments(cloned(self.arguments))
        # Only the user's own Python can need Dynamo.
        strict = self.strict and not isinstance(module, GraphModule)
        shapes = self.dynamic_shapes
        return torch.export.export(
            module, positional, keywords, dynamic_shapes=shapes, strict=strict
        )


class LoweringState:
    """One module on its way to a program. Each stage in `stages.py` fills in more of it.

    Args:
        load_backend: Imports the target's back end. It is not called for a cached case.
        make_model: Builds the module and its inputs, once the seed is set.
        seed: For the weights and the input sets.
        rule: The name of a rule to use in place of the automatic choice.
        allows_shortcut: Whether the back end may prune its quantizer's patterns.
    """

    # Set by RunEager. `forward` is the first of the methods.
    model: ModelUnderTest
    methods: dict[str, MethodState]
    own_operators: tuple[str, ...]
    scenarios: Scenarios
    # Set by ToEdge.
    edge_config: Any
    # Set by ToExecutorch: ExecuTorch's program manager, and each delegate's bytes.
    program: Any
    blobs: Sequence[bytes]

    def __init__(
        self,
        load_backend: Callable[[], Backend],
        make_model: Callable[[], ModelUnderTest],
        seed: int,
        rule: str | None,
        allows_shortcut: bool,
    ) -> None:
        self._load_backend = load_backend
        self.make_model = make_model
        self.seed = seed
        self.rule = rule
        self.allows_shortcut = allows_shortcut
        # In a forked child, nothing that is done to the module can reach its owner.
        self.is_forked = False
        # The names of the buffers that any method changes.
        self.state_buffers: Sequence[str] = ()
        # ExecuTorch's edge program manager, once it is partitioned.
        self.edge: Any = None

    @functools.cached_property
    def backend(self) -> Backend:
        """The target's back end, which is imported on first use."""
        return self._load_backend()

    @property
    def arithmetic(self) -> Arithmetic:
        """What is particular to the floats of the back end's devices."""
        return Arithmetic(self.backend.computes_in_half, self.backend.tanh_from_exponentials)

    @property
    def forward(self) -> MethodState:
        """The method `forward`."""
        return next(iter(self.methods.values()))

    def lower(self, partitioners: list[Any], *, keep_exported: bool = False) -> Any:
        """Call `to_edge_transform_and_lower`, on a copy of the programs if `keep_exported`."""
        from harness.lowering.upstream import exir

        programs, passes = self.programs_and_passes()
        return exir.to_edge_transform_and_lower(
            copy.deepcopy(programs) if keep_exported else programs,
            transform_passes=passes,
            partitioner=partitioners or None,
            compile_config=copy.copy(self.edge_config),
        )

    def programs_and_passes(self) -> tuple[Any, Any]:
        """Return the exported programs and their edge passes, by method if there are several."""
        if len(self.methods) == 1:
            return self.forward.exported, self.forward.edge_passes or None
        passes = {name: own.edge_passes for name, own in self.methods.items() if own.edge_passes}
        return {name: own.exported for name, own in self.methods.items()}, passes or None

    def read_references(self, method: MethodState, exported: ExportedProgram) -> References:
        """Prepare a method's references from `exported`, which no pass may have touched."""
        named = None if self.rule is None else rule_named(self.rule)
        floats = method.float_module
        return References(
            floats, method.quantized, exported, method.export_to_read, named, self.arithmetic
        )

    def references(self) -> dict[str, References]:
        """Return each method's references."""
        for method in self.methods.values():
            method.references = method.references or self.read_references(
                method, method.export_to_read()
            )
        return {name: own.references for name, own in self.methods.items() if own.references}

    def partitioned_references(self) -> dict[str, References]:
        """Return each method's references, with dynamic scales as the finished program has them."""
        references = self.references()
        for name, own in references.items():
            own.follow_partition(self.program.exported_program(name).graph_module)
        return references

    def interfaces(self) -> dict[str, MethodInterface]:
        """Return how each method of the finished program takes and returns its tensors."""
        integers = {name: IntegerForms() for name in self.methods}
        for name, method in self.methods.items():
            for io_pass in method.io_passes:
                integers[name].inputs.update(io_pass.forms.inputs)
                integers[name].outputs.update(io_pass.forms.outputs)
        return method_interfaces(self.program.executorch_program, integers)

    @functools.cached_property
    def layered_graph(self) -> LayeredGraph:
        """The graph of `forward` as it goes into `export`, divided into layers."""
        graph = self.forward.quantized
        # A quantized probe is a value of its own. A float one could be changed in place later.
        if graph is None or (works_in_place(graph) and not quantized_ends(graph.graph)):
            graph = functional(self.forward.export_to_read()).module(check_guards=False)
            self.forward.float_graph = None
        return LayeredGraph(graph, layer_ends(graph.graph))

    def with_graph(self, graph: GraphModule) -> "LoweringState":
        """Return a new state in which `graph` is about to be exported in place of `forward`."""
        state = LoweringState(
            self._load_backend, self.make_model, self.seed, self.rule, self.allows_shortcut
        )
        own = self.forward
        method = MethodState(own.float_module, own.arguments, own.dynamic_shapes, quantized=graph)
        state.model, state.methods = self.model, {FORWARD: method}
        return state
