"""A graph while Hypothesis is choosing it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from hypothesis import strategies as st

from harness.finding.graph_form.graph import Graph, GraphCall, Leaf, Ref, Role

Choice = TypeVar("Choice")

_MOST_ELEMENTS = 60_000


class DoesNotFit(Exception):
    """A layer cannot take the value before it."""


class Draft:
    """A graph under construction, whose every choice is drawn through Hypothesis.

    Each call is run eagerly as it is added, so PyTorch works out the shapes. A method that adds a
    leaf or a call returns a Ref to it. Any method raises DoesNotFit where it has no valid choice.

    Args:
        draw: Hypothesis's function.
        offers: Says whether the target has a feature.
        dtype: That of every leaf.
    """

    def __init__(self, draw: st.DrawFn, offers: Callable[[str], bool], dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.calls: list[GraphCall] = []
        self.outputs: list[str] = []
        self._draw = draw
        self._offers = offers
        self._leaves: list[Leaf] = []
        # Tensors of the right shapes, from which eager PyTorch works out the next ones.
        self._values: dict[str, torch.Tensor] = {}

    def pick(self, *options: Choice) -> Choice:
        """Draw one of the arguments. One that is repeated is likelier."""
        return self.among(options)

    def among(self, options: Sequence[Choice]) -> Choice:
        """Draw one item of `options`."""
        if not options:
            raise DoesNotFit
        return options[self._draw(st.sampled_from(range(len(options))))]

    def one_in(self, count: int) -> bool:
        """Draw True once in `count` times."""
        return self.among(range(count)) == count - 1

    def offered(self, *features: str) -> str:
        """Draw one of `features`, among those that the target has."""
        return self.among([feature for feature in features if self._offers(feature)])

    def shape(self, value: Ref) -> tuple[int, ...]:
        """Return the shape of a leaf, or of a call's result."""
        return tuple(self._values[value.name].shape)

    def alike(self, value: Ref) -> list[Ref]:
        """List the inputs and results so far that have the shape of `value`, itself included."""
        state = {leaf.name for leaf in self._leaves if leaf.role != "input"}
        refs = [Ref(name) for name in self._values if name not in state]
        return [ref for ref in refs if self.shape(ref) == self.shape(value)]

    def weights(self, call: GraphCall) -> list[str]:
        """Name the parameters that `call` reads."""
        return [x.name for x in self._leaves if x.role == "parameter" and x.name in call.operands]

    def input(self, shape: Sequence[int], domain: tuple[float, float] | None = None) -> Ref:
        """Add an input with values in `domain`, or else in a drawn range."""
        if domain is None and self.dtype.is_floating_point:
            domain = self.pick((-2, 3), (-2, 3), (-1, 1), (0, 1), (-6, 9))
        low, high = domain or (-9 if self.dtype.is_signed else 0, 11)
        channels_last = len(shape) == 4 and self.one_in(4)
        return self._leaf("x", "input", shape, low, high, channels_last)

    def parameter(self, name: str, shape: Sequence[int], low: float, high: float) -> Ref:
        """Add a parameter with values from `low` to `high`."""
        return self._leaf(name, "parameter", shape, low, high)

    def buffer(self, name: str, shape: Sequence[int], low: float, high: float) -> Ref:
        """Add a buffer with values from `low` to `high`."""
        return self._leaf(name, "buffer", shape, low, high)

    def call(self, operator: str, *args: Any, **kwargs: Any) -> Ref:
        """Add a call of an ATen `operator`, which names its overload unless that is `default`."""
        name, _, overload = operator.partition(".")
        target = getattr(getattr(torch.ops.aten, name), overload or "default")
        return self.add(GraphCall.of(self.fresh(name), target, args, kwargs))

    def add(self, call: GraphCall) -> Ref:
        """Add `call`, unless PyTorch refuses it or its result is empty or too large."""
        try:
            value = call(self._values)
        except (RuntimeError, IndexError) as error:
            raise DoesNotFit from error
        if not 0 < value.numel() <= _MOST_ELEMENTS:
            raise DoesNotFit
        self._values[call.name] = torch.ones_like(value)
        self.calls.append(call)
        return Ref(call.name)

    def fresh(self, stem: str) -> str:
        """Return an unused name that begins with `stem`."""
        return f"{stem}_{len(self._values)}"

    def graph(self, last: Ref, seed: int) -> Graph:
        """Return the finished graph, with `last` as its last output and `seed` for its values."""
        outputs = dict.fromkeys([*self.outputs, last.name])
        return Graph(tuple(self._leaves), tuple(self.calls), (), seed).edited(outputs=outputs)

    def _leaf(
        self,
        stem: str,
        role: Role,
        shape: Sequence[int],
        low: float,
        high: float,
        channels_last: bool = False,
    ) -> Ref:
        leaf = Leaf(self.fresh(stem), role, tuple(shape), self.dtype, low, high, channels_last)
        self._leaves.append(leaf)
        self._values[leaf.name] = leaf.laid_out(torch.ones(leaf.shape, dtype=self.dtype))
        return Ref(leaf.name)
