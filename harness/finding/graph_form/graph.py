"""A model as a list of ATen calls: what `explore` generates and `shrink` edits."""

import dataclasses
import keyword
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch

from harness.graphs.fx import operator_name

Role = Literal["input", "parameter", "buffer"]


@dataclass(frozen=True)
class Ref:
    """An argument that is a leaf, or the result of an earlier call."""

    name: str


@dataclass(frozen=True)
class Leaf:
    """A tensor that no call makes: an input, a parameter or a buffer."""

    name: str
    role: Role
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    low: float = -2
    high: float = 3
    channels_last: bool = False
    # Its value, then for an input the calibration data. Empty for random values from low to high.
    samples: tuple[torch.Tensor, ...] = dataclasses.field(default=(), repr=False, compare=False)

    @classmethod
    def holding(cls, name: str, role: Role, samples: Iterable[torch.Tensor]) -> Self:
        """Make a leaf that stores `samples`, with the shape, layout and range of the first."""
        given = tuple(samples)
        first = given[0]
        dense = tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in given)
        shape = tuple(first.shape)
        return cls(name, role, shape, first.dtype, *_range(first), _is_channels_last(first), dense)

    def laid_out(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return a copy of `tensor` in this leaf's memory format."""
        copy = tensor.clone()
        return copy.to(memory_format=torch.channels_last) if self.channels_last else copy


@dataclass(frozen=True)
class GraphCall:
    """One call of an operator. Later calls refer to its result by `name`."""

    name: str
    operator: Any
    # By the names in the operator's schema. Those at their defaults are left out.
    arguments: Mapping[str, Any]
    # Whether it is there only for what it changes in place.
    for_effect: bool = False
    # Where the user's model makes it.
    origin: str = dataclasses.field(default="", repr=False)

    @classmethod
    def of(cls, name: str, operator: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Self:
        """Make a call from positional and keyword arguments, leaving out those at defaults."""
        given = list(args)
        names = [parameter.name for parameter in _parameters(operator)] or map(
            str, range(len(given))
        )
        arguments = dict(zip(names, given, strict=False)) | dict(kwargs)
        defaults = _defaults(operator)
        chosen = {
            key: value
            for key, value in arguments.items()
            if key not in defaults or not _is_default(value, defaults[key])
        }
        return cls(name, operator, chosen)

    @property
    def family(self) -> str:
        """Return the bare name of the operator, such as `conv2d`, in place or not."""
        return operator_name(self.operator).split(".")[1].rstrip("_")

    @property
    def options(self) -> list[str]:
        """Name the arguments that are given and could be left out."""
        return [name for name in self.arguments if name in _defaults(self.operator)]

    @property
    def works_in_place(self) -> bool:
        """Say whether the operator changes one of its arguments."""
        return bool(getattr(getattr(self.operator, "_schema", None), "is_mutable", False))

    @property
    def operands(self) -> list[str]:
        """Name the leaves and earlier calls that this call reads, in order."""
        names: list[str] = []
        self.spelled(lambda ref: names.append(ref.name))
        return names

    def spelled(self, resolve: Callable[[Ref], Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the positional and keyword arguments, with `resolve` applied to each Ref."""
        parameters = _parameters(self.operator)
        resolved = {name: _map_refs(value, resolve) for name, value in self.arguments.items()}
        if not parameters:
            return list(resolved.values()), {}
        args = []
        for parameter in parameters:
            named = parameter.has_default_value() and not keyword.iskeyword(parameter.name)
            if parameter.kwarg_only or parameter.name not in resolved:
                break
            if named and not isinstance(self.arguments[parameter.name], Ref):
                break
            args.append(resolved.pop(parameter.name))
        return args, resolved

    def with_refs(self, resolve: Callable[[Ref], Any]) -> "GraphCall":
        """Return a copy in which `resolve` has replaced each Ref."""
        arguments = {name: _map_refs(value, resolve) for name, value in self.arguments.items()}
        return dataclasses.replace(self, arguments=arguments)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Run the operator eagerly, on the operands that `values` holds by name."""
        args, kwargs = self.spelled(lambda ref: values[ref.name])
        return self.operator(*args, **kwargs)


@dataclass(frozen=True)
class Graph:
    """A model as leaves, the calls that compute from them in order, and its outputs' names.

    Parts refer to each other by name alone. So an edit is a new tuple of parts, and never changes
    the graph that it was made from. A leaf either stores its values or draws them from `seed`.
    """

    leaves: tuple[Leaf, ...]
    calls: tuple[GraphCall, ...]
    outputs: tuple[str, ...]
    # For the leaves that have no samples.
    seed: int = 0

    @property
    def inputs(self) -> list[Leaf]:
        """List the leaves that are the model's inputs."""
        return [leaf for leaf in self.leaves if leaf.role == "input"]

    @property
    def has_stored_values(self) -> bool:
        """Say whether a leaf stores values, which may be a user's, and does not draw them."""
        return any(leaf.samples for leaf in self.leaves)

    @property
    def sample_count(self) -> int:
        """Count the samples of each input: its value, and one for each calibration set."""
        return max([1, *(len(leaf.samples) for leaf in self.inputs)])

    @property
    def operators(self) -> frozenset[str]:
        """Return the bare names of the operators that the graph calls."""
        return frozenset(call.family for call in self.calls) - {"getitem"}

    @property
    def elements(self) -> int:
        """Count the elements of all the leaves."""
        return sum(math.prod(leaf.shape) for leaf in self.leaves)

    def values(self, sample: int = 0) -> dict[str, Any]:
        """Run the graph eagerly on a stored `sample`, and return each part's value as made."""
        live: dict[str, Any] = {
            leaf.name: leaf.laid_out(leaf.samples[sample if leaf.role == "input" else 0])
            for leaf in self.leaves
        }
        first = dict(live)
        with torch.no_grad():
            for call in self.calls:
                if call.works_in_place and first[name := call.operands[0]] is live[name]:
                    first[name] = live[name].clone()
                first[call.name] = live[call.name] = call(live)
        return first

    def edited(self, **changes: Any) -> "Graph":
        """Return a copy with `changes` to its fields, without the parts that they leave unused."""
        graph = dataclasses.replace(self, **changes)
        needed, calls = set(graph.outputs), []
        for call in reversed(graph.calls):
            if call.name in needed or call.for_effect:
                needed.update(call.operands)
                calls.append(call)
        leaves = tuple(leaf for leaf in graph.leaves if leaf.name in needed)
        return Graph(leaves, tuple(reversed(calls)), tuple(graph.outputs), graph.seed)

    def replacing(self, *parts: Leaf | GraphCall) -> "Graph":
        """Return a copy in which each of `parts` takes the place of the one with its name."""
        new = {part.name: part for part in parts}
        return self.edited(
            leaves=[new.get(leaf.name, leaf) for leaf in self.leaves],
            calls=[new.get(call.name, call) for call in self.calls],
        )


def _map_refs(value: Any, resolve: Callable[[Ref], Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_map_refs(item, resolve) for item in value]
    return resolve(value) if isinstance(value, Ref) else value


def _parameters(operator: Any) -> list[Any]:
    return list(getattr(getattr(operator, "_schema", None), "arguments", ()))


def _defaults(operator: Any) -> dict[str, Any]:
    return {p.name: p.default_value for p in _parameters(operator) if p.has_default_value()}


def _is_default(value: Any, default: Any) -> bool:
    return isinstance(value, type(default)) and bool(value == default)


def _is_channels_last(tensor: torch.Tensor) -> bool:
    """Tell the layout by the strides, which differ even where a size of 1 lets both fit."""
    if tensor.dim() != 4:
        return False
    plain = torch.empty(tensor.shape, device="meta")
    return plain.stride() != tensor.stride() == plain.to(memory_format=torch.channels_last).stride()


def _range(tensor: torch.Tensor) -> tuple[float, float]:
    """Return a range in powers of two. Reports hold it, and exact extremes would be private."""
    numbers = tensor.detach().abs().double() if tensor.is_complex() else tensor.detach().double()
    numbers = numbers[numbers.isfinite()]
    if not numbers.numel():
        return 0, 1
    low, high = numbers.min().item(), numbers.max().item()
    if not tensor.is_floating_point():
        # Towards zero, so that indices stay valid.
        low, high = int(_power_of_two(low, away=False)), int(_power_of_two(high, away=False))
        # A range of one value would only ever draw a power of two.
        half = int(low / 2) or low
        return (min(low, half), max(low, half)) if low == high else (low, high)
    return _power_of_two(low, away=low < 0), _power_of_two(high, away=high > 0)


def _power_of_two(number: float, away: bool) -> float:
    """Round to a power of two, towards zero or `away` from it. Zero stays zero."""
    if not number:
        return 0.0
    fraction, exponent = math.frexp(abs(number))
    exponent -= not away or fraction == 0.5
    return math.copysign(2.0 ** min(exponent, sys.float_info.max_exp - 1), number)
