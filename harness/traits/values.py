"""Makes input sets that reach the whole of an operator's domain in eager PyTorch."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

import torch

from harness.graphs.tensors import leaves
from harness.traits.operators import Operand

Tensors = list[torch.Tensor]
Function = Callable[..., Any]

_MOST_POINTWISE_SETS = 12
# Zeros, ties, equal operands, and both signs of each.
_SMALL_FLOATS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 6.0, 7.0)
_SMALL_INTEGERS = (0, 1, 2, 3, 5, 6, 7)
# Where a formula's exponential overflows, or its argument has to be reduced.
_LARGE_FLOATS = (20.0, 100.0, 10_000.0)
# One element, about a fifth of them, and all.
_SHARES = (0.0, 0.2, 1.0)


class ValueClass(Enum):
    """A part of an operator's domain. A combination of values is in the last one that fits it."""

    SIGNS = auto()
    EXTREMES = auto()
    INFINITIES = auto()
    NAN = auto()


def special_values(dtype: torch.dtype, kind: ValueClass) -> list[float]:
    """Return the values of `dtype` that are in the class `kind` whatever is computed from them."""
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        # The first integers that float32 and float64 cannot hold.
        large = [2**24 + 1, 2**53 + 1, limits.bits - 1, limits.bits, limits.max - 1, limits.max]
        sizes = {ValueClass.SIGNS: _SMALL_INTEGERS, ValueClass.EXTREMES: large}.get(kind, ())
        found = {*sizes, *(-size for size in sizes), *([limits.min] if sizes is large else [])}
        return sorted(value for value in found if limits.min <= value <= limits.max)
    if kind is ValueClass.NAN:
        return [math.nan]
    info = torch.finfo(dtype)
    # Rounding by adding a half goes wrong just below 0.5, and at the first odd number without one.
    awkward = (0.5 - info.eps / 4, 1 / info.eps + 1, 1 - info.eps / 2)
    small = (info.tiny / 4, info.tiny, info.eps / 2)
    magnitudes = {
        ValueClass.SIGNS: _SMALL_FLOATS,
        ValueClass.EXTREMES: (*small, *awkward, *_LARGE_FLOATS, info.max),
        ValueClass.INFINITIES: (math.inf,),
    }[kind]
    return [sign * size for size in magnitudes for sign in (1, -1)]


def pointwise_sets(
    function: Function,
    defined: Callable[..., torch.Tensor] | None,
    operands: Sequence[Operand],
    usual: Tensors,
    kind: ValueClass,
    generator: torch.Generator,
) -> Iterator[Tensors]:
    """Yield sets like `usual` that hold each combination of the operands' values in `kind`."""
    columns, is_extreme = _combinations(operands, kind)
    if defined is not None:
        keep = defined(*columns)
        columns, is_extreme = [column[keep] for column in columns], is_extreme[keep]
    results = leaves(function(*columns))
    has_nan = _anywhere(torch.isnan, [*columns, *results])
    has_infinity = _anywhere(torch.isinf, [*columns, *results]) & ~has_nan
    is_finite = ~(has_nan | has_infinity | _overflows(function, columns, results))
    chosen = {
        ValueClass.SIGNS: is_finite,
        ValueClass.EXTREMES: is_finite & is_extreme,
        ValueClass.INFINITIES: has_infinity,
        ValueClass.NAN: has_nan,
    }[kind].nonzero()[:, 0]
    if not (count := len(chosen)):
        return
    chosen, size = chosen[torch.rand(count, generator=generator).argsort()], usual[0].numel()
    for number in range(min(math.ceil(count / size), _MOST_POINTWISE_SETS)):
        rows = chosen[torch.arange(number * size, (number + 1) * size) % count]
        yield [column[rows].reshape(usual[0].shape) for column in columns]


def _combinations(operands: Sequence[Operand], kind: ValueClass) -> tuple[Tensors, torch.Tensor]:
    """Cross the operands' values up to the class `kind`, and say which rows hold a hard one."""
    kinds = list(ValueClass)[: list(ValueClass).index(kind) + 1]
    axes, small = [], []
    for operand in operands:
        by_kind: list[list[float]] = [[0, 1]]
        if operand.holds_numbers:
            by_kind = [special_values(operand.dtype, own) for own in kinds]
        axes.append(torch.tensor(list(itertools.chain(*by_kind)), dtype=operand.dtype))
        small.append(len(by_kind[0]))
    grids = torch.meshgrid([torch.arange(len(axis)) for axis in axes], indexing="ij")
    places = [grid.flatten() for grid in grids]
    is_hard = torch.stack([place >= n for place, n in zip(places, small, strict=True)]).any(0)
    return [axis[place] for axis, place in zip(axes, places, strict=True)], is_hard


def _anywhere(test: Callable[[torch.Tensor], torch.Tensor], tensors: Tensors) -> torch.Tensor:
    return torch.stack(list(map(test, tensors))).any(0)


def _in_float64(function: Function, tensors: Tensors, like: torch.dtype) -> Tensors | None:
    """Call `function` with float64 in place of the dtype `like`. None if it takes no floats."""
    try:
        return leaves(function(*(x.double() if x.dtype is like else x for x in tensors)))
    except (RuntimeError, IndexError):
        return None


def _overflows(function: Function, tensors: Tensors, results: Tensors) -> torch.Tensor:
    """Say where a 32-bit or 64-bit integer result wraps, which C++ and TOSA leave undefined."""
    result = results[0]
    is_wide = result.dtype in (torch.int32, torch.int64) and not tensors[0].is_floating_point()
    if is_wide and (exact := _in_float64(function, tensors, tensors[0].dtype)):
        return (exact[0] - result.double()).abs() > torch.iinfo(result.dtype).max / 2
    return torch.zeros(result.shape, dtype=torch.bool)


def sprinkled_sets(
    function: Function,
    operands: Sequence[Operand],
    usual: Tensors,
    kind: ValueClass,
    generator: torch.Generator,
) -> Iterator[Tensors]:
    """Yield copies of `usual` with values of the class `kind` in some places of one input."""
    for number, (operand, tensor) in enumerate(zip(operands, usual, strict=True)):
        if operand.is_weight or not operand.holds_numbers or not tensor.numel():
            continue
        for changed in _sprinkled(tensor, kind, generator):
            tensors = [*usual[:number], changed, *usual[number + 1 :]]
            if kind in (ValueClass.INFINITIES, ValueClass.NAN) or _is_safe(function, tensors):
                yield tensors


def _sprinkled(
    tensor: torch.Tensor, kind: ValueClass, generator: torch.Generator
) -> Iterator[torch.Tensor]:
    values = special_values(tensor.dtype, kind)
    if kind is ValueClass.SIGNS:
        picks = torch.randint(len(values), tensor.shape, generator=generator)
        yield torch.tensor(values, dtype=tensor.dtype)[picks]
        values = [0, 1]
    elif kind is ValueClass.EXTREMES:
        values = [min(values), max(values), *values[:1] * tensor.is_floating_point()]
    for value, share in itertools.product(values, _SHARES):
        draws = torch.rand(tensor.shape, generator=generator)
        yield tensor.masked_fill(draws <= draws.min().clamp(min=share), value)


def _is_safe(function: Function, tensors: Tensors) -> bool:
    """Say whether nothing overflows on the way, so that the order of the work does not matter."""
    results, dtype = leaves(function(*tensors)), tensors[0].dtype
    if not dtype.is_floating_point:
        return not _overflows(function, tensors, results).any()
    exact = _in_float64(function, tensors, dtype) or results
    sizes = [x.abs() if x.is_floating_point() else x for x in tensors]
    largest = _in_float64(function, sizes, dtype) or results
    return all(
        torch.allclose(result.double(), wide.double(), rtol=0.05, atol=0.05)
        and bool((most.abs() <= torch.finfo(result.dtype).max).all())
        for result, wide, most in zip(results, exact, largest, strict=True)
        if result.is_floating_point()
    )
