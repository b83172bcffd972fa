"""What gets lowered: a module, its methods, and the inputs that they are run on."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

from harness.graphs.tensors import filled_like, leaves, map_tensors, with_leaves
from harness.judging.bundle import FORWARD
from harness.judging.stated_tolerance import StatedTolerance

# Positional arguments, or keyword arguments.
Arguments = tuple[Any, ...] | dict[str, Any]


@dataclass(frozen=True)
class Call:
    """One call of a scenario. A scenario loads the program once, so its calls share state.

    Attributes:
        method: The name of the module's method, such as `forward`.
        inputs: A tuple of its arguments, one tensor, or a dict of keyword arguments.
    """

    method: str
    inputs: Any = ()


@dataclass(frozen=True)
class Example:
    """One set of arguments for a method, with the label that messages give it."""

    label: str
    arguments: Arguments
    # Whether it is used for calibration, and so whether quantizing it should lose little.
    in_range: bool
    method: str = FORWARD
    # Whether it finds the state that the example before it left, or the module's initial state.
    continues: bool = False
    # A test's own, which the outputs must meet as well as their rule.
    tolerance: StatedTolerance | None = None


@dataclass(frozen=True)
class ModelUnderTest:
    """A module, with the inputs that it is exported with and run on."""

    module: torch.nn.Module
    # The first of each method is the one that the method is exported with.
    examples: tuple[Example, ...]
    # Those of `forward`.
    dynamic_shapes: Any = None
    # Whether more examples should be derived from the first of each method.
    derive: bool = False
    # A scenario to run in place of the examples.
    calls: tuple[Example, ...] = ()
    # The dynamic shapes of the other methods.
    method_shapes: Mapping[str, Any] = field(default_factory=dict)
    # Whether `torch.export` traces the module with Dynamo.
    strict: bool = False

    @property
    def first_arguments(self) -> dict[str, Arguments]:
        """The arguments that each method is exported with."""
        first: dict[str, Arguments] = {}
        for example in self.examples:
            first.setdefault(example.method, example.arguments)
        return first


def split_arguments(arguments: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return `arguments` as positional and keyword arguments, one of which is empty."""
    return ((), arguments) if isinstance(arguments, dict) else (arguments, {})


def method_module(module: torch.nn.Module, method: str) -> torch.nn.Module:
    """Return a module whose `forward` is `module`'s `method`, since only `forward` is exported.

    The two share their parameters, buffers and submodules, under the same names.
    """
    if method == FORWARD:
        return module
    entry = copy.copy(module)
    # The module's own hooks belong to `forward`.
    vars(entry).update(forward=getattr(module, method), _forward_hooks={}, _forward_pre_hooks={})
    return entry


def derived_examples(
    given: Arguments, program: ExportedProgram, generator: torch.Generator
) -> Iterator[Example]:
    """Yield more examples made of the `given` arguments' own values, whose domain is unknown."""
    yield Example("shuffled", map_tensors(lambda x: _shuffled(x, generator), given), False)
    yield Example("extremes", map_tensors(lambda x: _extremes(x, generator), given), False)
    if program.range_constraints:
        yield Example("smaller", _smaller(given, program), False)


def _shuffled(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    order = torch.randperm(tensor.numel(), generator=generator)
    return filled_like(tensor, _pick(tensor, order))


def _extremes(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    if tensor.numel() == 0:
        return tensor
    ends = _pick(tensor, _places_of_extremes(tensor))
    return filled_like(tensor, _pick(ends, torch.randint(2, [tensor.numel()], generator=generator)))


def _places_of_extremes(tensor: torch.Tensor) -> torch.Tensor:
    size = tensor.abs() if tensor.is_complex() else tensor.double()
    return torch.stack([size.argmin(), size.argmax()])


def _pick(tensor: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    # As bytes, because torch cannot index every dtype.
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    rows = dense.view(torch.uint8).reshape(-1, tensor.element_size())
    return rows.index_select(0, indices).reshape(-1).view(tensor.dtype)


def _smaller(given: Arguments, program: ExportedProgram) -> Arguments:
    """Cut each dynamic size of the `given` arguments halfway down to its lower bound."""
    inputs = set(program.graph_signature.user_inputs)
    fakes = [
        node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in inputs and isinstance(node.meta["val"], torch.Tensor)
    ]
    sizes: list[Any] = [
        size for fake in fakes for size in fake.shape if isinstance(size, torch.SymInt)
    ]
    halfway = {
        size.node.expr: (size.node.hint + max(int(bounds.lower), 1)) // 2
        for size in sizes
        if (bounds := program.range_constraints.get(size.node.expr)) is not None
    }

    def shrink(tensor: torch.Tensor, fake: Any) -> torch.Tensor:
        for axis, size in enumerate(fake.shape):
            if (
                isinstance(size, torch.SymInt)
                and (smaller := size.node.expr.subs(halfway)).is_number
            ):
                tensor = tensor.narrow(axis, 0, min(int(smaller), tensor.shape[axis]))
        return tensor.clone()

    remaining = iter(fakes)
    shrunk = [
        shrink(leaf, next(remaining)) if isinstance(leaf, torch.Tensor) else leaf
        for leaf in leaves(given)
    ]
    arguments: Arguments = with_leaves(given, shrunk)
    return arguments
