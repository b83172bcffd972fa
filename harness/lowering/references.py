"""Works out, with PyTorch, what a program should return."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.export import ExportedProgram

from harness.bundle import InputSet, OutputRule, Reference
from harness.lowering.float_bounds import FloatBounds
from harness.lowering.graphs import calls
from harness.lowering.nudging import Nudging
from harness.lowering.rule_choice import choose_rules
from harness.lowering.subject import Arguments, Example
from harness.lowering.tensors import cloned, leaves, to_value, to_values
from harness.lowering.traced import Traced
from harness.rules.table import Bounded, Rule, rule_named
from harness.values import NO_DATA, Value, Values

Module = TypeVar("Module", bound=torch.nn.Module)
DimOrders = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Layouts:
    """The dim order of each of a program's inputs and outputs."""

    inputs: DimOrders
    outputs: DimOrders


def program_layouts(executorch_program: Any) -> Layouts:
    plan = executorch_program.execution_plan[0]

    def orders(indices: Sequence[int]) -> DimOrders:
        return tuple(tuple(getattr(plan.values[index].val, "dim_order", ())) for index in indices)

    return Layouts(orders(plan.inputs), orders(plan.outputs))


def copy_module(module: Module) -> Module:
    # deepcopy refuses tensors that were computed from parameters, such as weight_norm's.
    computed = {
        id(value): value.detach().clone()
        for each in module.modules()
        for value in vars(each).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(module, computed)


def call_afresh(module: torch.nn.Module, arguments: Arguments) -> tuple[list[Any], list[Any]]:
    """Returns the inputs as the call leaves them, and the outputs. The module keeps no state."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    inputs = cloned(arguments)
    with torch.no_grad():
        try:
            outputs = cloned(module(*inputs))
        finally:
            for buffer, saved in buffers:
                buffer.copy_(saved)
    return leaves(inputs), leaves(outputs)


def admits(module: torch.nn.Module, example: Example) -> bool:
    """Whether inputs that the harness made up lie in the module's domain."""
    try:
        outputs = call_afresh(module, example.arguments)[1]
    except Exception:
        return False
    floats = [each for each in outputs if torch.is_tensor(each) and each.is_floating_point()]
    return all(each.double().isfinite().all() for each in floats)


def works_in_place(exported: ExportedProgram) -> bool:
    schemas = (getattr(node.target, "_schema", None) for node in calls(exported.graph_module))
    return any(getattr(schema, "is_mutable", False) for schema in schemas)


class References:
    """Takes modules that no pass has touched, so that a faulty one cannot bend the reference.

    `exported` is only read here. Bounds, which need a graph later, get their own from `export`.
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

    @functools.cached_property
    def _bounds(self) -> FloatBounds | None:
        if not any(self._bounded):
            return None
        return FloatBounds(_functional(self._export()), self._in_half)

    def input_set(self, example: Example, layouts: Layouts) -> InputSet:
        arguments = example.arguments
        references = {}
        expected = to_values(self._outputs(self._float_model, arguments))
        if self._quantized is not None:
            references[Reference.FLOAT_MODEL] = expected
            expected = to_values(self._outputs(self._quantized, arguments))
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
        """The outputs for each example, where roundings near a tie fall either way."""
        module = self._float_model if self._quantized is None else self._quantized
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
