"""One way to use an operator, and the module and input sets that are made from it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.model import Example, ModelUnderTest
from harness.graphs.tensors import leaves
from harness.traits.graphs import ControlFlow
from harness.traits.operators import Operand, Operator, Shape
from harness.traits.values import Tensors, ValueClass, pointwise_sets, sprinkled_sets

# The shape of each operand in one call of the operator.
Shapes = tuple[Shape, ...]

# One pair for each random set. Together they take every path through two nested branches.
_SWITCHES = ((1.0, 1.0), (-1.0, -1.0), (1.0, -1.0))
_RANDOM_SETS = 2


@dataclass(frozen=True)
class Usage:
    """One way to use an operator. A trait makes a harder usage from another.

    Attributes:
        operator: What is used.
        operands: Its operands, with the dtypes, ranges and layouts of this usage.
        calls: The module calls the operator once for each of these, on operands of its own.
        options: The keyword arguments.
        traits: The names of the traits that were applied, in order.
        needs: The features that those need.
        values: The parts of the domain that further input sets come from.
        scalars: Numbers that take the second operand's place, each in a call of its own.
        repeats_operand: Whether the first operand stands in for those that are like it.
        graphs: The graphs that the call is placed in, from the innermost.
        control_flow: What is placed around those.
        smaller: Other shapes for the one call, which make the sizes that differ dynamic.
        adds_usual_call: Whether a usual call stands beside those whose results could show nothing.
        is_kept: Whether `to_edge` is told to keep the operator whole.
    """

    operator: Operator
    operands: tuple[Operand, ...]
    calls: tuple[Shapes, ...]
    options: Mapping[str, Any]
    traits: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    values: tuple[ValueClass, ...] = ()
    scalars: tuple[float, ...] = ()
    repeats_operand: bool = False
    graphs: tuple[Callable[..., Any], ...] = ()
    control_flow: ControlFlow | None = None
    smaller: Shapes | None = None
    adds_usual_call: bool = False
    is_kept: bool = False

    @classmethod
    def of(cls, operator: Operator) -> "Usage":
        """Return the usual way to use `operator`."""
        needs = tuple((operator.needs or operator.name).split())
        calls = (operator.shapes(operator.shape),)
        return cls(operator, operator.operands, calls, operator.options, needs=needs)

    @property
    def name(self) -> str:
        """The operator's name and its traits, as in `add-float16-extremes`."""
        return "-".join([self.operator.name, *self.traits])

    def compute(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Call the operator on all its operands, and return its results."""
        rows = [(tensors[0], scalar, *tensors[1:]) for scalar in self.scalars] or [tensors]
        if self.repeats_operand:
            like = [operand == self.operands[0] for operand in self.operands]
            pairs = zip(tensors, like, strict=True)
            rows.append(tuple(tensors[0] if is_like else own for own, is_like in pairs))
        results = [self.operator.function(*row, **self.options) for row in rows]
        return tuple(leaves(results))

    def model(self) -> ModelUnderTest:
        """Build the module and its input sets, from torch's seed.

        Raises:
            Failure: An `unsupported`, if eager PyTorch refuses every call.
        """
        generator = torch.Generator().manual_seed(torch.initial_seed() + 1)
        draws = [_Draws(self, shapes, generator) for shapes in self.calls]
        refusals = [own.refusal() for own in draws]
        if all(refusals):
            message = f"Eager PyTorch refuses this: {refusals[0]}"
            raise Failure(Verdict.UNSUPPORTED, message, stage=Stage.EAGER)
        draws = [own for own, refusal in zip(draws, refusals, strict=True) if not refusal]
        if self.adds_usual_call:
            draws.append(_Draws(self, self.operator.shapes(self.operator.shape), generator))
        examples = tuple(self._examples(draws))
        module = OperatorModule(self, [own.laid_out_weights() for own in draws])
        shapes = self._dynamic_shapes(examples)
        return ModelUnderTest(module, examples, dynamic_shapes=shapes)

    def _examples(self, draws: Sequence["_Draws"]) -> Iterator[Example]:
        def example(label: str, sets: Sequence[Tensors], number: int) -> Example:
            inputs = [
                x for own, tensors in zip(draws, sets, strict=True) for x in own.inputs(tensors)
            ]
            if self.control_flow is not None:
                shapes = [tuple(tuple(x.shape) for x in tensors) for tensors in sets]
                others = map(_Draws.usual, draws, shapes)
                inputs += [
                    x for own, more in zip(draws, others, strict=True) for x in own.inputs(more)
                ]
                inputs += map(torch.Tensor, ([own] for own in _SWITCHES[number % len(_SWITCHES)]))
            return Example(label, tuple(inputs), label == "random")

        for number in range(_RANDOM_SETS if self.control_flow is None else len(_SWITCHES)):
            yield example("random", [own.usual() for own in draws], number)
        yield example("ends", [own.usual(extremes=True) for own in draws], 0)
        if self.smaller is not None:
            yield example("smaller", [draws[0].usual(self.smaller)], 0)
            # Memory that was resized once must serve the larger shapes again.
            yield example("larger again", [draws[0].usual()], 0)
        for kind in self.values:
            hard = itertools.zip_longest(*(own.hard(kind) for own in draws))
            for number, sets in enumerate(hard):
                filled = [found or own.usual() for own, found in zip(draws, sets, strict=True)]
                yield example(f"{kind.name.lower()} {number + 1}", filled, number)

    def _dynamic_shapes(self, examples: Sequence[Example]) -> Any:
        smaller = [example for example in examples if example.label == "smaller"]
        if not smaller:
            return None
        pairs = zip(leaves(examples[0].arguments), leaves(smaller[0].arguments), strict=True)
        sizes = tuple(
            {
                axis: torch.export.Dim.DYNAMIC(max=size)
                for axis, size in enumerate(first.shape)
                if size != second.shape[axis]
            }
            for first, second in pairs
        )
        return {"inputs": sizes}


class _Draws:
    """Draws the operands of one call. Its weights are drawn once."""

    def __init__(self, usage: Usage, shapes: Shapes, generator: torch.Generator) -> None:
        self._usage, self._shapes, self._generator = usage, shapes, generator
        self._weights = {
            number: operand.draw(shapes[number], shapes[0], generator)
            for number, operand in enumerate(usage.operands)
            if operand.is_weight
        }

    def usual(self, shapes: Shapes | None = None, *, extremes: bool = False) -> Tensors:
        shapes = shapes or self._shapes
        return [
            self._weights[number]
            if operand.is_weight
            else operand.draw(shapes[number], shapes[0], self._generator, extremes=extremes)
            for number, operand in enumerate(self._usage.operands)
        ]

    def hard(self, kind: ValueClass) -> Iterator[Tensors]:
        usage, usual = self._usage, self.usual()
        alike = len(set(self._shapes)) == 1 and usual[0].numel() and not self._weights
        if usage.operator.is_pointwise and alike:
            defined = usage.operator.defined if not usage.scalars else None
            arguments = (usage.operands, usual, kind, self._generator)
            return pointwise_sets(usage.compute, defined, *arguments)
        defined = usage.operator.defined
        if usage.operator.is_pointwise and defined is not None:
            return iter(())
        sets = sprinkled_sets(usage.compute, usage.operands, usual, kind, self._generator)
        return (tensors for tensors in sets if defined is None or defined(*tensors).all())

    def refusal(self) -> str | None:
        try:
            self._usage.compute(*self.usual())
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            return str(error).partition("\n")[0]
        return None

    def inputs(self, tensors: Tensors) -> Tensors:
        pairs = zip(self._usage.operands, tensors, strict=True)
        return [operand.laid_out(tensor) for operand, tensor in pairs if not operand.is_weight]

    def laid_out_weights(self) -> dict[int, torch.Tensor]:
        operands = self._usage.operands
        return {number: operands[number].laid_out(own) for number, own in self._weights.items()}


class OperatorModule(nn.Module):
    """Makes a usage's calls, each with its own inputs and its own `weights`, by their positions."""

    def __init__(self, usage: Usage, weights: Sequence[Mapping[int, torch.Tensor]]) -> None:
        super().__init__()
        self._compute = usage.compute
        self._graphs, self._control_flow = usage.graphs, usage.control_flow
        self._is_weight = [operand.is_weight for operand in usage.operands]
        self._call_count = len(weights)
        for number, own in enumerate(weights):
            for position, weight in own.items():
                name = f"weight_{number}_{position}"
                if usage.operands[position].is_buffer:
                    self.register_buffer(name, weight)
                else:
                    self.register_parameter(name, nn.Parameter(weight, requires_grad=False))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the results of all calls. Control flow takes the inputs twice, and switches."""
        count = self._is_weight.count(False)
        results: list[torch.Tensor] = []
        for number in range(self._call_count):
            call = self._call(number)
            own = inputs[number * count :][:count]
            if self._control_flow is None:
                results += call(*own)
            else:
                others = inputs[(self._call_count + number) * count :][:count]
                results += self._control_flow.function(call, own, others, inputs[-2:])
        return tuple(results)

    def _call(self, number: int) -> Callable[..., tuple[torch.Tensor, ...]]:
        compute = self._compute
        weights = [
            getattr(self, f"weight_{number}_{position}") if is_weight else None
            for position, is_weight in enumerate(self._is_weight)
        ]

        def call(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given = list(inputs)
            return compute(*[given.pop(0) if weight is None else weight for weight in weights])

        return functools.reduce(
            lambda inner, graph: functools.partial(graph, inner), self._graphs, call
        )
