"""Works out, with PyTorch, what a program should return."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from harness.core.values import NO_DATA, Value, Values
from harness.graphs.fx import calls
from harness.graphs.model import Arguments, Example
from harness.graphs.tensors import cloned, leaves, to_value, to_values
from harness.judging.bundle import InputSet, OutputRule, Reference
from harness.judging.rules import Bounded, Rule, rule_named
from harness.references import dynamic_quantization
from harness.references.float_bounds import FloatBounds
from harness.references.nudging import Nudging
from harness.references.rule_choice import choose_rules
from harness.references.traced import Traced

Module = TypeVar("Module", bound=torch.nn.Module)
DimOrders = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Layouts:
    """The dim order of each of a program's inputs and outputs."""

    inputs: DimOrders
    outputs: DimOrders


def program_layouts(executorch_program: Any) -> Layouts:
    """Read the dim orders of the first method's inputs and outputs from ExecuTorch's Program."""
    plan = executorch_program.execution_plan[0]

    def orders(indices: Sequence[int]) -> DimOrders:
        return tuple(tuple(getattr(plan.values[index].val, "dim_order", ())) for index in indices)

    return Layouts(orders(plan.inputs), orders(plan.outputs))


def copy_module(module: Module) -> Module:
    """Return a deep copy of `module`, even if it holds tensors computed from its parameters."""
    # deepcopy refuses tensors that were computed from parameters, such as weight_norm's.
    computed = {
        id(value): value.detach().clone()
        for submodule in module.modules()
        for value in vars(submodule).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)


def call_afresh(module: torch.nn.Module, arguments: Arguments) -> tuple[list[Any], list[Any]]:
    """Call a module, and restore its buffers.

    Returns:
        The inputs as the call leaves them, and the outputs, both flattened.
    """
    buffers = [
        (owner, name, buffer, buffer.clone())
        for owner in module.modules()
        for name, buffer in owner.named_buffers(recurse=False, remove_duplicate=False)
    ]
    inputs = cloned(arguments)
    with torch.no_grad():
        try:
            outputs = cloned(module(*inputs))
        finally:
            for owner, name, buffer, saved in buffers:
                # The module may have changed the tensor, or bound another to its name.
                setattr(owner, name, buffer.copy_(saved))
    return leaves(inputs), leaves(outputs)


def works_in_place(exported: ExportedProgram) -> bool:
    """Return whether any operator of `exported` changes one of its operands."""
    schemas = (getattr(node.target, "_schema", None) for node in calls(exported.graph_module))
    return any(getattr(schema, "is_mutable", False) for schema in schemas)


class References:
    """Computes each output's rule, and the reference values for any input set.

    It takes modules that no pass has touched, so that a faulty pass cannot bend the reference.

    Args:
        float_model: The user's module.
        quantized: The quantized graph, or None on a float target.
        exported: The export of the graph that is lowered. Only the constructor reads it.
        export: Exports that graph afresh, for the error bounds, which are computed later.
        named_rule: The rule that the case names, if it names one.
        in_half: Whether the device computes float32 values in float16.

    Raises:
        Failure: An `invalid_case`, if `named_rule` fits no output.
    """

    def __init__(
        self,
        float_model: torch.nn.Module,
        quantized: torch.nn.Module | None,
        exported: ExportedProgram,
        export: Callable[[], ExportedProgram],
        named_rule: Rule | None,
        in_half: bool = False,
    ) -> None:
        self._in_half = in_half
        self._float_model = float_model
        self._quantized = quantized
        self._export = export
        self._by_rows = dynamic_quantization.dynamic_steps(exported)
        exported = _functional(exported)
        signature = exported.graph_signature
        self.mutates_buffers = bool(signature.buffers_to_mutate)
        # A program returns the inputs that it changes, ahead of the module's own outputs.
        names = [spec.arg.name for spec in signature.input_specs if spec.target is None]
        self._mutated = [names.index(name) for name in signature.user_inputs_to_mutate.values()]
        returned = [
            output
            for spec, output in zip(
                signature.output_specs, leaves(exported.graph.output_node().args), strict=True
            )
            if spec.kind.name in ("USER_OUTPUT", "USER_INPUT_MUTATION")
        ]
        self.rules: tuple[OutputRule, ...] = tuple(
            choose_rules(exported, returned, named_rule, in_half)
        )
        self._bounded = [isinstance(rule_named(rule.name), Bounded) for rule in self.rules]

    def follow_partition(self, lowered: GraphModule) -> None:
        """Take dynamic scales as the lowered graph's devices do. Call it before `input_set`."""
        self._by_rows = dynamic_quantization.taken_by_xnnpack(self._by_rows, lowered)

    @functools.cached_property
    def _program(self) -> ExportedProgram:
        exported = self._export()
        if self._by_rows:
            dynamic_quantization.quantize_by_rows(exported, self._by_rows)
        return exported

    @functools.cached_property
    def _graph(self) -> torch.nn.Module:
        """The module whose outputs the device should give."""
        if self._by_rows:
            return self._program.module(check_guards=False)
        return self._float_model if self._quantized is None else self._quantized

    @functools.cached_property
    def _bounds(self) -> FloatBounds | None:
        if not any(self._bounded):
            return None
        return FloatBounds(_functional(self._program), self._in_half)

    def input_set(self, example: Example, layouts: Layouts) -> InputSet:
        """Return an example's inputs and references, in the program's layouts."""
        arguments = example.arguments
        references = {}
        expected = to_values(self._outputs(self._graph, arguments))
        if self._quantized is not None:
            floats = self._outputs(self._float_model, arguments)
            references[Reference.FLOAT_MODEL] = to_values(floats)
        if self._bounds is not None:
            pairs = [
                _float64_and_bound(traced) if bounded else (NO_DATA, NO_DATA)
                for traced, bounded in zip(
                    self._bounds.evaluate(arguments), self._bounded, strict=True
                )
            ]
            references[Reference.FLOAT64], references[Reference.BOUND] = zip(*pairs, strict=True)
        inputs = _laid_out(to_values(arguments), layouts.inputs)
        return InputSet(
            example.label,
            example.in_range,
            inputs,
            _laid_out(expected, layouts.outputs),
            references,
        )

    def nudged(self, examples: Sequence[Example], generator: torch.Generator) -> list[Values]:
        """Return the outputs for each example, where roundings near a tie fall either way."""
        module = self._graph
        with Nudging(generator):
            outputs = [self._outputs(module, example.arguments) for example in examples]
        return list(map(to_values, outputs))

    def _outputs(self, module: torch.nn.Module, arguments: Arguments) -> list[Any]:
        inputs, outputs = call_afresh(module, arguments)
        return [*(inputs[number] for number in self._mutated), *outputs]


def _functional(exported: ExportedProgram) -> ExportedProgram:
    return exported.run_decompositions({}) if works_in_place(exported) else exported


def _float64_and_bound(traced: Traced) -> tuple[Value, Value]:
    exact = torch.as_tensor(traced.wide, dtype=getattr(traced.wide, "dtype", torch.float64))
    bound = torch.zeros(exact.shape, dtype=torch.float64) if traced.error is None else traced.error
    return to_value(exact), to_value(bound.expand(exact.shape))


def _laid_out(values: Values, orders: DimOrders) -> Values:
    # A program with the wrong number of them is for the runner and the judge to report.
    if len(values) != len(orders):
        return values
    return tuple(value.stored_as(order) for value, order in zip(values, orders, strict=True))
