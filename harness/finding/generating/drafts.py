"""A graph while Hypothesis is choosing it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from hypothesis import strategies as st

from harness.finding.graph_form.graph import Call, Graph, Leaf, Ref, Role

Choice = TypeVar("Choice")

_MOST_ELEMENTS = 60_000


class DoesNotFit(Exception):
    """A layer cannot take the value before it."""


class Draft:
    def __init__(self, draw: st.DrawFn, offers: Callable[[str], bool], dtype: torch.dtype) -> None:
        """`offers` says whether the target has a feature."""
        self.dtype = dtype
        self.calls: list[Call] = []
        self.outputs: list[str] = []
        self._draw = draw
        self._offers = offers
        self._leaves: list[Leaf] = []
        # Tensors of the right shapes, from which eager PyTorch works out the next ones.
        self._values: dict[str, torch.Tensor] = {}

    def pick(self, *options: Choice) -> Choice:
        return self.among(options)

    def among(self, options: Sequence[Choice]) -> Choice:
        if not options:
            raise DoesNotFit
        return options[self._draw(st.sampled_from(range(len(options))))]

    def one_in(self, count: int) -> bool:
        return self.among(range(count)) == count - 1

    def offered(self, *features: str) -> str:
        """One of the features, among those that the target has."""
        return self.among([feature for feature in features if self._offers(feature)])

    def offers(self, feature: str) -> bool:
        return self._offers(feature)

    def shape(self, value: Ref) -> tuple[int, ...]:
        return tuple(self._values[value.name].shape)

    def alike(self, value: Ref) -> list[Ref]:
        """The inputs and results so far that have this one's shape, itself included."""
        state = {leaf.name for leaf in self._leaves if leaf.role != "input"}
        refs = [Ref(name) for name in self._values if name not in state]
        return [ref for ref in refs if self.shape(ref) == self.shape(value)]

    def weights(self, call: Call) -> list[str]:
        return [x.name for x in self._leaves if x.role == "parameter" and x.name in call.operands]

    def input(self, shape: Sequence[int], domain: tuple[float, float] | None = None) -> Ref:
        if domain is None and self.dtype.is_floating_point:
            domain = self.pick((-2, 3), (-2, 3), (-1, 1), (0, 1), (-6, 9))
        low, high = domain or (-9 if self.dtype.is_signed else 0, 11)
        channels_last = len(shape) == 4 and self.one_in(4)
        return self._leaf("x", "input", shape, low, high, channels_last)

    def parameter(self, name: str, shape: Sequence[int], low: float, high: float) -> Ref:
        return self._leaf(name, "parameter", shape, low, high)

    def buffer(self, name: str, shape: Sequence[int], low: float, high: float) -> Ref:
        return self._leaf(name, "buffer", shape, low, high)

    def call(self, operator: str, *args: Any, **kwargs: Any) -> Ref:
        """`operator` is one of ATen's, with its overload unless that is `default`."""
        name, _, overload = operator.partition(".")
        target = getattr(getattr(torch.ops.aten, name), overload or "default")
        return self.add(Call.of(self.fresh(name), target, args, kwargs))

    def add(self, call: Call) -> Ref:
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
        return f"{stem}_{len(self._values)}"

    def graph(self, last: Ref, seed: int) -> Graph:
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
