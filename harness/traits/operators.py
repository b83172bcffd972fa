"""Describes an operator as data: its operands, its arguments and the shapes that it takes."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch

from harness.graphs.inputs import Input

Shape = tuple[int, ...]


def _same(shape: Shape) -> Shape:
    return shape


@dataclass(frozen=True)
class Operand:
    """One tensor that an operator takes.

    Attributes:
        shape: Works out its shape from that of the operator's first operand.
        dtype: Its usual element type.
        low: The lowest of its usual values, which every target should handle well.
        high: The highest of them.
        edges: Further values for the set of extremes.
        is_weight: Whether it is a parameter of the module, and not an input.
        is_buffer: Whether such a weight is a buffer instead.
        is_control: Whether it is a mask or holds indices, so that it keeps its dtype and range.
        below: For indices, works out the size that they index from the first operand's shape.
        wraps: Whether indices may be negative, and count from the end.
        is_distinct: Whether indices differ along their last axis, as those of a write must.
        share: For a mask, how many of its elements are true.
        layout: `contiguous`, `channels_last`, `permuted` or `sliced`.
    """

    shape: Callable[[Shape], Shape] = _same
    _: KW_ONLY
    dtype: torch.dtype = torch.float32
    low: float = -2
    high: float = 3
    edges: tuple[float, ...] = ()
    is_weight: bool = False
    is_buffer: bool = False
    is_control: bool = False
    below: Callable[[Shape], int] | None = None
    wraps: bool = False
    is_distinct: bool = False
    share: float = 0.5
    layout: str = "contiguous"

    @property
    def holds_numbers(self) -> bool:
        """Whether traits may give it other values and another dtype."""
        return not self.is_control and self.dtype is not torch.bool

    def draw(
        self, shape: Shape, first: Shape, generator: torch.Generator, *, extremes: bool = False
    ) -> torch.Tensor:
        """Return usual values in `shape`, beside a first operand of the shape `first`."""
        if self.dtype is torch.bool:
            return torch.rand(shape, generator=generator) < self.share
        if self.dtype.is_complex:
            parts = replace(self, dtype=self.dtype.to_real()).draw((*shape, 2), first, generator)
            return torch.view_as_complex(parts)
        low, high = self.low, self.high
        if self.below is not None:
            size = self.below(first)
            if self.is_distinct:
                order = torch.rand(*shape[:-1], size, generator=generator).argsort()
                return order[..., : shape[-1]].to(self.dtype).contiguous()
            low, high = -size if self.wraps else 0, size - 1
        given = Input(shape, dtype=self.dtype, low=low, high=high, edges=self.edges)
        return given._extremes(generator) if extremes else given._random(generator)

    def laid_out(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the values of `tensor` in this operand's layout, if their rank has one."""
        rank = tensor.dim()
        if self.layout == "channels_last" and rank in (4, 5):
            formats = {4: torch.channels_last, 5: torch.channels_last_3d}
            return torch.empty_like(tensor, memory_format=formats[rank]).copy_(tensor)
        if self.layout == "permuted" and rank > 1:
            return tensor.mT.contiguous().mT
        if self.layout == "sliced" and rank > 0:
            # Every other element, from an offset. Those between would show in any result.
            whole = tensor.new_full((*tensor.shape[:-1], 2 * tensor.shape[-1] + 1), 77)
            return whole[..., 1::2].copy_(tensor)
        return tensor


@dataclass(frozen=True)
class Operator:
    """One operator, and how it is usually called.

    Attributes:
        name: It begins the id of each of its cases.
        function: Takes the operands in order, and then the `options`.
        operands: Its tensors. The first one's shape settles the others'.
        options: The usual keyword arguments.
        variants: Other keyword arguments, by a name for each. They are added to `options`.
        shape: The usual shape of the first operand.
        ranks: The ranks that the first operand may have.
        fit: Turns a shape into the nearest one that the operator takes.
        long: For an operator that sums, a shape with which it sums thousands of values.
        needs: The features that it needs, with spaces between. By default, its name.
        is_pointwise: Whether it broadcasts its operands, and computes each element by itself.
        takes_integers: Whether it has kernels for integers, although its usual operands are floats.
        takes_traits: Whether traits apply. They do not to a row that only reaches an overload.
        with_neighbours: Whether some back ends take it only between other operators.
        is_core: Whether it is in Core ATen. If not, `to_edge` is told not to check that.
        keeps: An ATen overload that has a kernel, but that `to_edge` decomposes unless told not to.
        skips_dim_order: Whether `to_edge` is told to leave casts and clones as ATen's.
        writes_in_place: Whether `to_executorch` is told to use kernels that work in place.
        defined: Says where PyTorch's answer is defined: by element, for a pointwise operator.
        without: For each trait that does not apply to it, the reason.
    """

    name: str
    function: Callable[..., Any]
    operands: tuple[Operand, ...] = (Operand(),)
    _: KW_ONLY
    options: Mapping[str, Any] = field(default_factory=dict)
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    shape: Shape = (2, 3, 5, 7)
    ranks: tuple[int, ...] = (0, 1, 2, 3, 4, 5)
    fit: Callable[[Shape], Shape] = _same
    long: Shape | None = None
    needs: str = ""
    is_pointwise: bool = False
    takes_integers: bool = False
    takes_traits: bool = True
    with_neighbours: bool = False
    is_core: bool = True
    keeps: str = ""
    skips_dim_order: bool = False
    writes_in_place: bool = False
    defined: Callable[..., torch.Tensor] | None = None
    without: Mapping[str, str] = field(default_factory=dict)

    def shapes(self, first: Shape) -> tuple[Shape, ...]:
        """Return each operand's shape, where that of the first is as near to `first` as fits."""
        first = self.fit(first)
        return (first, *(operand.shape(first) for operand in self.operands[1:]))
