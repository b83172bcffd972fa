"""How a program's method takes its inputs and returns its outputs: dim orders and integers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from harness.core.values import Value, Values
from harness.graphs.tensors import dtype_name, from_value
from harness.judging.bundle import InputSet, OutputRule
from harness.judging.compare import QParams
from harness.programs.program import Quantization

DimOrders = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class IntegerForm:
    """The integers in which a program takes or returns what is a float tensor to the module."""

    scale: float
    zero_point: int
    lowest: int
    highest: int
    dtype: torch.dtype
    # How the names of the constant methods that hold these figures begin, as in `input0`.
    stored_as: str

    def of(self, value: Value) -> Value:
        """Quantize `value` as the quantized graph's own first step does."""
        dtype = dtype_name(self.dtype)
        step = Quantization(self.scale, self.zero_point, dtype, self.lowest, self.highest)
        return step.quantize(value.array)[0]

    def floats(self, integers: torch.Tensor) -> torch.Tensor:
        """Return the floats that `integers` stand for."""
        return (integers.float() - self.zero_point) * self.scale


@dataclass(frozen=True)
class IntegerForms:
    """The inputs and the outputs of a method that are integers, by their positions."""

    inputs: dict[int, IntegerForm] = field(default_factory=dict)
    outputs: dict[int, IntegerForm] = field(default_factory=dict)


@dataclass(frozen=True)
class MethodInterface:
    """The dim order of each of a method's inputs and outputs, and which of them are integers."""

    input_orders: DimOrders = ()
    output_orders: DimOrders = ()
    integers: IntegerForms = field(default_factory=IntegerForms)

    def adapt(self, input_set: InputSet) -> InputSet:
        """Return `input_set` with its inputs and expected outputs as the program has them."""
        return replace(
            input_set,
            inputs=_adapted(input_set.inputs, self.integers.inputs, self.input_orders),
            expected=_adapted(input_set.expected, self.integers.outputs, self.output_orders),
        )

    def as_module(self, outputs: Values) -> list[Any]:
        """Return the program's `outputs` as the module would: as tensors, and in float."""
        forms = self.integers.outputs
        return [
            forms[number].floats(output) if number in forms else output
            for number, output in enumerate(map(from_value, outputs))
        ]

    def adapt_rules(self, rules: Sequence[OutputRule]) -> tuple[OutputRule, ...]:
        """Return `rules`, with the scale that the program states for each integer output."""
        forms = self.integers.outputs
        return tuple(
            replace(rule, grid=QParams(form.scale, form.zero_point))
            if (form := forms.get(number))
            else rule
            for number, rule in enumerate(rules)
        )


def method_interfaces(
    executorch_program: Any, integers: Mapping[str, IntegerForms]
) -> dict[str, MethodInterface]:
    """Read each method's dim orders from ExecuTorch's Program, and add its `integers`.

    Their scales are taken from the program's constant methods, which is where firmware reads them.
    """
    plans = {plan.name: plan for plan in executorch_program.execution_plan}

    def constant(name: str) -> Any:
        (value,) = vars(plans[name].values[plans[name].outputs[0]].val).values()
        return value

    def stored(forms: Mapping[int, IntegerForm]) -> dict[int, IntegerForm]:
        return {
            number: replace(
                form,
                scale=float(constant(f"{form.stored_as}_scale")),
                zero_point=constant(f"{form.stored_as}_zp"),
            )
            for number, form in forms.items()
        }

    def orders(plan: Any, indices: Sequence[int]) -> DimOrders:
        return tuple(tuple(getattr(plan.values[index].val, "dim_order", ())) for index in indices)

    return {
        name: MethodInterface(
            orders(plan, plan.inputs),
            orders(plan, plan.outputs),
            IntegerForms(stored(own.inputs), stored(own.outputs)),
        )
        for name, plan in plans.items()
        for own in [integers.get(name, IntegerForms())]
    }


def _adapted(values: Values, forms: Mapping[int, IntegerForm], orders: DimOrders) -> Values:
    values = tuple(forms[n].of(value) if n in forms else value for n, value in enumerate(values))
    # A program with the wrong number of them is for the runner and the judge to report.
    if len(values) != len(orders):
        return values
    pairs = zip(values, orders, strict=True)
    return tuple(value.stored_as(order).in_file() for value, order in pairs)
