"""Works out, with PyTorch, what a program should return."""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness.core.values import NO_DATA, Value, Values
from harness.graphs.fx import calls
from harness.graphs.model import Arguments, Example, split_arguments
from harness.graphs.tensors import cloned, is_view, leaves, map_tensors, to_value
from harness.judging.bundle import InputSet, OutputRule, Reference
from harness.judging.rules import Bounded, DeepBounded, Rule, rule_named
from harness.references import xnnpack_arithmetic
from harness.references.float_bounds import FloatBounds
from harness.references.output_parts import OutputParts
from harness.references.reruns import pytorch_error
from harness.references.rule_choice import StateHistories, choose_rules, follow_state
from harness.references.traced import Arithmetic, Traced

Module = TypeVar("Module", bound=torch.nn.Module)
# The buffers that a scenario's calls have changed so far, by their names in the module.
Buffers = dict[str, torch.Tensor]


@dataclass
class ReferenceState:
    """What a scenario's calls have left in the buffers of each reference."""

    graph: Buffers = field(default_factory=dict)
    float_model: Buffers = field(default_factory=dict)
    bounds: dict[str, Traced] = field(default_factory=dict)


def copy_module(module: Module, *, share_parameters: bool = False) -> Module:
    """Return a deep copy of `module`, even if it holds tensors computed from its parameters.

    Its tensors keep their strides and storage offsets. `share_parameters` saves the parameters'
    memory, for a copy in which nothing will change them.
    """
    # deepcopy refuses tensors that were computed from parameters, such as weight_norm's.
    copies: dict[Any, Any] = {
        id(value): cloned(value)
        for submodule in module.modules()
        for value in vars(submodule).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    for own in module.parameters():
        if share_parameters:
            copies[id(own)] = own
        elif is_view(own):
            # deepcopy makes a parameter contiguous, but gives a plain tensor its whole storage.
            copies[id(own)] = torch.nn.Parameter(copy.deepcopy(own.data, copies), own.requires_grad)
    return copy.deepcopy(module, copies)


def call_afresh(
    module: torch.nn.Module, arguments: Arguments, state: Buffers | None = None
) -> tuple[list[Any], list[Any]]:
    """Call a module, and restore its buffers.

    Args:
        module: What is called.
        arguments: They are copied first.
        state: Values that the buffers of these names hold for this call. It is updated with what
            the call leaves in them.

    Returns:
        The inputs as the call leaves them, and the outputs, both flattened.
    """
    buffers = [
        (f"{path}.{name}".removeprefix("."), owner, name, buffer, buffer.clone())
        for path, owner in module.named_modules(remove_duplicate=False)
        for name, buffer in owner.named_buffers(recurse=False, remove_duplicate=False)
    ]
    inputs = cloned(arguments)
    positional, keywords = split_arguments(inputs)
    with torch.no_grad():
        try:
            for path, _, _, buffer, _ in buffers:
                if state and path in state:
                    _overwrite(buffer, state[path])
            outputs = map_tensors(lambda x: x.detach().clone(), module(*positional, **keywords))
            for path, owner, name, _, saved in buffers:
                now = getattr(owner, name)
                if state is not None and (path in state or not torch.equal(now, saved)):
                    state[path] = now.clone()
        finally:
            for _, owner, name, buffer, saved in buffers:
                # The module may have changed the tensor, or bound another to its name.
                setattr(owner, name, buffer)
                _overwrite(buffer, saved)
    return leaves(inputs), leaves(outputs)


def _overwrite(buffer: torch.Tensor, values: torch.Tensor) -> None:
    # PyTorch refuses to write to an expanded tensor, in which one row stands for all.
    for axis, stride in enumerate(buffer.stride() if is_view(buffer) else ()):
        if stride == 0:
            buffer, values = buffer.narrow(axis, 0, 1), values.narrow(axis, 0, 1)
    buffer.copy_(values)


def changed_buffers(exported: ExportedProgram) -> list[str]:
    """Return the names of the buffers that a call of `exported` changes."""
    if not exported.graph_signature.buffers:
        return []
    return list(functional(exported).graph_signature.buffers_to_mutate.values())


def works_in_place(exported: ExportedProgram | GraphModule) -> bool:
    """Return whether any operator of `exported` changes one of its operands."""
    module = exported if isinstance(exported, GraphModule) else exported.graph_module
    schemas = (getattr(node.target, "_schema", None) for node in calls(module))
    return any(getattr(schema, "is_mutable", False) for schema in schemas)


class References:
    """Computes the rule for each output of one method, and its reference values for any input set.

    It takes modules that no pass has touched, so that a faulty pass cannot bend the reference.

    Args:
        float_model: The user's module.
        quantized: The quantized graph, or None on a float target.
        exported: The export of the graph that is lowered. Only the constructor reads it.
        export: Exports that graph afresh, for the error bounds, which are computed later.
        named_rule: The rule that the case names, if it names one.
        arithmetic: What is particular to the device's floats.
    """

    def __init__(
        self,
        float_model: torch.nn.Module,
        quantized: torch.nn.Module | None,
        exported: ExportedProgram,
        export: Callable[[], ExportedProgram],
        named_rule: Rule | None,
        arithmetic: Arithmetic,
    ) -> None:
        self._arithmetic = arithmetic
        self._named_rule = named_rule
        self._float_model = float_model
        self._quantized = quantized
        self._export = export
        self.xnnpack_steps = xnnpack_arithmetic.departing_steps(exported)
        exported = functional(exported)
        signature = exported.graph_signature
        # A program returns the inputs that it changes, ahead of the module's own outputs.
        names = [spec.arg.name for spec in signature.input_specs if spec.target is None]
        self.changed_inputs = [
            names.index(name) for name in signature.user_inputs_to_mutate.values()
        ]
        in_half = arithmetic.computes_in_half
        self.rules: tuple[OutputRule, ...] = tuple(choose_rules(exported, named_rule, in_half))

    def after_call(self, state: StateHistories) -> StateHistories:
        """Return the roundings that the buffers have been through after one more call."""
        return follow_state(self._functional_program, state)

    def allow_for_state(self, state: StateHistories) -> None:
        """Choose the rules again, for buffers whose values have been through those roundings."""
        program, in_half = self._functional_program, self._arithmetic.computes_in_half
        self.rules = tuple(choose_rules(program, self._named_rule, in_half, state))

    def follow_partition(self, lowered: GraphModule) -> None:
        """Compute as the lowered graph's devices do. Call it before `input_set`."""
        self.xnnpack_steps = xnnpack_arithmetic.taken_by_xnnpack(self.xnnpack_steps, lowered)

    @functools.cached_property
    def _program(self) -> ExportedProgram:
        exported = self._export()
        if self.xnnpack_steps:
            xnnpack_arithmetic.follow_xnnpack(exported, self.xnnpack_steps)
        return exported

    @functools.cached_property
    def _graph(self) -> torch.nn.Module:
        """The module whose outputs the device should give."""
        if self.xnnpack_steps:
            return self._program.module(check_guards=False)
        return self._float_model if self._quantized is None else self._quantized

    @functools.cached_property
    def _functional_program(self) -> ExportedProgram:
        return functional(self._export())

    @functools.cached_property
    def _bounds(self) -> FloatBounds:
        return FloatBounds(functional(self._program), self._arithmetic)

    @functools.cached_property
    def _parts(self) -> OutputParts | None:
        if isinstance(self._quantized, GraphModule):
            parts = OutputParts(self._quantized)
            return parts if parts.has_parts else None
        return None

    @property
    def is_bounded(self) -> bool:
        """Whether any output is held to error bounds."""
        return any(self._held_to(Bounded))

    def _held_to(self, kind: type[Rule]) -> list[bool]:
        return [isinstance(rule_named(rule.name), kind) for rule in self.rules]

    def input_set(
        self, example: Example, state: ReferenceState | None = None, *, with_bounds: bool = False
    ) -> InputSet:
        """Return an example's inputs and references.

        Args:
            example: One call of this method.
            state: What the scenario's earlier calls left. It is updated.
            with_bounds: Whether to follow the error bounds even if no output here needs them.
        """
        arguments, input_set = example.arguments, self._with_outputs(example, state)
        references = dict(input_set.references)
        if self._parts is not None:
            parts = call_afresh(self._parts, arguments)[1]
            references[Reference.PARTS] = _in_files([None] * len(self.changed_inputs) + parts)
        if self.is_bounded or with_bounds:
            bounds = None if state is None else state.bounds
            deep = self._held_to(DeepBounded)
            # A deep output of another method may come to read what this call leaves in a buffer.
            reruns = any(deep) or state is not None
            traced = self._bounds.evaluate(tuple(leaves(arguments)), bounds, with_reruns=reruns)
            pairs = [
                _float64_and_bound(output) if bounded else (NO_DATA, NO_DATA)
                for output, bounded in zip(traced, self._held_to(Bounded), strict=True)
            ]
            references[Reference.FLOAT64], references[Reference.BOUND] = zip(*pairs, strict=True)
            if any(deep):
                references[Reference.PYTORCH_ERROR] = tuple(
                    to_value(pytorch_error(output, eager)) if is_deep else NO_DATA
                    for output, eager, is_deep in zip(traced, input_set.expected, deep, strict=True)
                )
        return replace(input_set, references=references)

    def outputs_only(self, example: Example) -> InputSet:
        """Return an example's inputs with the graph's and the float model's outputs alone."""
        return self._with_outputs(example, None)

    def _with_outputs(self, example: Example, state: ReferenceState | None) -> InputSet:
        arguments, references = example.arguments, {}
        graph, model = (None, None) if state is None else (state.graph, state.float_model)
        expected = _in_files(self._outputs(self._graph, arguments, graph))
        # A module that came quantized is the float model of the graph that follows XNNPACK.
        if self._graph is not self._float_model:
            floats = self._outputs(self._float_model, arguments, model)
            references[Reference.FLOAT_MODEL] = _in_files(floats)
        return InputSet(
            example.label,
            example.in_range,
            _in_files(arguments),
            expected,
            references,
            example.method,
            example.continues,
            example.tolerance,
        )

    def _outputs(
        self, module: torch.nn.Module, arguments: Arguments, state: Buffers | None = None
    ) -> list[Any]:
        inputs, outputs = call_afresh(module, arguments, state)
        return [*(inputs[number] for number in self.changed_inputs), *outputs]


def functional(exported: ExportedProgram) -> ExportedProgram:
    """Return `exported` in a form in which no operator works in place."""
    return exported.run_decompositions({}) if works_in_place(exported) else exported


def _in_files(tree: object) -> Values:
    return tuple(to_value(leaf, in_file=True) for leaf in leaves(tree))


def _float64_and_bound(traced: Traced) -> tuple[Value, Value]:
    exact = torch.as_tensor(traced.wide, dtype=getattr(traced.wide, "dtype", torch.float64))
    bound = torch.zeros(exact.shape, dtype=torch.float64) if traced.error is None else traced.error
    return to_value(exact, in_file=True), to_value(bound.expand(exact.shape), in_file=True)
