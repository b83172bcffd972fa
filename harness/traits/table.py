"""The table of traits. Each makes a harder usage of an operator, or None if it does not apply."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from harness.graphs.tensors import dtype_name
from harness.traits import graphs
from harness.traits.operators import Operand, Operator, Shape
from harness.traits.usage import Shapes, Usage
from harness.traits.values import ValueClass

Trait = Callable[[Usage], Usage | None]

# The feature of taking values as they are. A quantizer rounds them, and clips them to its range.
UNQUANTIZED = "unquantized"
_OFFSET = 1000
_SCALARS = (-2.5, 3, 0.75)


def _numbers(usage: Usage) -> list[Operand]:
    return [operand for operand in usage.operands if operand.holds_numbers]


def _has_floats(usage: Usage) -> bool:
    return any(operand.dtype.is_floating_point for operand in _numbers(usage))


def _with_operands(usage: Usage, change: Callable[[Operand], Operand], *needs: str) -> Usage | None:
    operands = tuple(map(change, usage.operands))
    changed = replace(usage, operands=operands, needs=(*usage.needs, *needs))
    return None if operands == usage.operands else changed


# Values.


def _values(kind: ValueClass, usage: Usage) -> Usage | None:
    is_finite = kind in (ValueClass.SIGNS, ValueClass.EXTREMES)
    if not (_numbers(usage) if is_finite else _has_floats(usage)):
        return None
    needs = (UNQUANTIZED,) if _has_floats(usage) else ()
    return replace(usage, values=(*usage.values, kind), needs=(*usage.needs, *needs))


def _shifted(usage: Usage, shift: Callable[[Operand], float], *needs: str) -> Usage | None:
    def change(own: Operand) -> Operand:
        if own.is_weight or not own.holds_numbers or own.low >= 0:
            return own
        return replace(own, low=own.low + shift(own), high=own.high + shift(own))

    return _with_operands(usage, change, *needs)


def _negatives(usage: Usage) -> Usage | None:
    """Leave no value above -1, so that a padding or a starting value of zero shows."""
    return None if usage.operator.is_pointwise else _shifted(usage, lambda own: -1 - own.high)


def _offset(usage: Usage) -> Usage | None:
    """Put the values far from zero, so that a formula that cancels loses its digits."""
    return _shifted(usage, lambda own: _OFFSET, UNQUANTIZED) if usage.operator.long else None


# Dtypes.


def _cast(dtype: torch.dtype, chosen: slice, usage: Usage) -> Usage | None:
    """Give the `chosen` operands, among those that hold numbers, another dtype."""
    takes_integers = usage.operator.takes_integers or not _has_floats(usage)
    if not (_has_floats(usage) if dtype.is_floating_point else takes_integers):
        return None
    places = [place for place, own in enumerate(usage.operands) if own.holds_numbers]
    if not places or (chosen != slice(None) and len(places) < 2):
        return None
    operands = list(usage.operands)
    for place in places[chosen]:
        own = operands[place]
        if not dtype.is_floating_point and own.dtype.is_floating_point:
            low = max(own.low, 1) if own.low > 0 else 3 * own.low
            own = replace(own, low=low, high=max(3 * own.high, 2), edges=())
        operands[place] = replace(own, dtype=dtype)
    needs = [f"dtype_{dtype_name(dtype)}", *([UNQUANTIZED] if dtype is not torch.int32 else [])]
    if dtype in (torch.int8, torch.int16):
        needs.append("narrow_integer_arithmetic")
    return replace(usage, operands=tuple(operands), needs=(*usage.needs, *needs))


def _is_binary(usage: Usage) -> bool:
    return usage.operator.is_pointwise and _numbers(usage) == list(usage.operands[:2]) != []


def _mixed_integer(usage: Usage) -> Usage | None:
    is_float_pair = _is_binary(usage) and _has_floats(usage)
    return _cast(torch.int32, slice(1), usage) if is_float_pair else None


def _scalars(usage: Usage) -> Usage | None:
    if len(usage.operands) != 2 or not _is_binary(usage) or usage.smaller:
        return None
    second = usage.operands[1]
    scalars = [own for own in _SCALARS if second.dtype.is_floating_point or isinstance(own, int)]
    calls = tuple(shapes[:1] for shapes in usage.calls)
    return replace(usage, operands=usage.operands[:1], calls=calls, scalars=tuple(scalars))


# Layouts.


def _input_layout(layout: str, ranks: Sequence[int], usage: Usage) -> Usage | None:
    if not any(len(shapes[0]) in ranks for shapes in usage.calls):
        return None
    return _with_operands(usage, lambda own: own if own.is_weight else replace(own, layout=layout))


def _constant(usage: Usage) -> Usage | None:
    """Make a weight of each operand after the first, which back ends then pack or fold."""
    rest = tuple(replace(own, is_weight=True) for own in usage.operands[1:])
    operands = (usage.operands[0], *rest)
    return None if operands == usage.operands else replace(usage, operands=operands)


def _weight_layout(layout: str, ranks: Sequence[int], usage: Usage) -> Usage | None:
    usage = _constant(usage) or usage
    if not any(len(shape) in ranks for shapes in usage.calls for shape in shapes[1:]):
        return None
    return _with_operands(usage, lambda own: replace(own, layout=layout) if own.is_weight else own)


# Shapes.


def _with_calls(usage: Usage, calls: Iterable[Shapes]) -> Usage:
    """Make `calls` in place of the usual one, and beside those that other traits have chosen."""
    chosen = usage.calls if TRAITS["shapes"].keys() & usage.traits else ()
    return replace(usage, calls=tuple(dict.fromkeys([*chosen, *calls])))


def _shapes(
    firsts: Sequence[Shape], usage: Usage, *, adds_usual_call: bool = False
) -> Usage | None:
    operator, count = usage.operator, len(usage.operands)
    calls = dict.fromkeys(operator.shapes(x)[:count] for x in firsts if len(x) in operator.ranks)
    return replace(_with_calls(usage, calls), adds_usual_call=adds_usual_call) if calls else None


def _at_usual_rank(firsts: Sequence[Shape], usage: Usage, **options: bool) -> Usage | None:
    """Take each of `firsts`, which are images, at the rank of the operator's usual shape."""
    axes = {1: (3,), 2: (1, 3), 3: (0, 1, 3), 4: (0, 1, 2, 3), 5: (0, 1, 2, 2, 3)}
    kept = axes[len(usage.operator.shape)]
    return _shapes([tuple(first[axis] for axis in kept) for first in firsts], usage, **options)


def _ranks(usage: Usage) -> Usage | None:
    firsts = [(13,), (5, 7), (3, 5, 7), (2, 3, 5, 7), (2, 3, 2, 5, 7)]
    return _shapes([first for first in firsts if len(first) != len(usage.operator.shape)], usage)


def _empty(usage: Usage) -> Usage | None:
    found = _at_usual_rank([(0, 3, 5, 7), (2, 0, 5, 7), (2, 3, 5, 0)], usage, adds_usual_call=True)
    calls = tuple(shapes for shapes in (found.calls if found else ()) if 0 in shapes[0])
    needs = (*usage.needs, "empty_tensors")
    return replace(found, calls=calls, needs=needs) if found and calls else None


def _long(usage: Usage) -> Usage | None:
    return _shapes([usage.operator.long], usage) if usage.operator.long else None


def _broadcast(usage: Usage) -> Usage | None:
    count = len(usage.operands)
    if not usage.operator.is_pointwise or count < 2:
        return None
    full = (2, 3, 5, 7)
    pairs = [((2, 1, 5, 1), (3, 1, 7)), (full, (7,)), ((1, 3, 1, 1), full), (full, ())]
    return _with_calls(usage, ((first, *[second] * (count - 1)) for first, second in pairs))


def _dynamic(usage: Usage) -> Usage | None:
    """Make each size dynamic on which no weight's shape depends."""
    operator, count = usage.operator, len(usage.operands)

    def weights(first: Shape) -> list[Shape]:
        pairs = zip(usage.operands, operator.shapes(first), strict=False)
        return [shape for operand, shape in pairs if operand.is_weight]

    first = smaller = operator.fit(tuple(size + 2 for size in operator.shape))
    for axis, size in enumerate(operator.shape):
        tried = (*smaller[:axis], size, *smaller[axis + 1 :])
        smaller = tried if weights(tried) == weights(first) else smaller
    if operator.fit(smaller) == first:
        return None
    calls, needs = (operator.shapes(first)[:count],), (*usage.needs, "dynamic_shapes")
    return replace(usage, calls=calls, smaller=operator.shapes(smaller)[:count], needs=needs)


# Graphs.


def _within(graph: Callable[..., Any], usage: Usage) -> Usage:
    return replace(usage, graphs=(*usage.graphs, graph))


def _twice(usage: Usage) -> Usage:
    """Read the first input in two calls, and as several operands of one where it fits them."""
    if usage.operands[0] in usage.operands[1:] and all(len(set(x)) == 1 for x in usage.calls):
        return replace(usage, repeats_operand=True)
    return _within(graphs.twice, usage)


def _between(usage: Usage) -> Usage | None:
    """Place the operator between two sums, which lets more back ends take it."""
    if not usage.operator.with_neighbours:
        return None
    needs = ("add", *(need for need in usage.needs if need.startswith("dtype_")))
    return replace(_within(graphs.between, usage), needs=needs)


def _kept(usage: Usage) -> Usage | None:
    needs = ("cpu_kernel", f"{usage.operator.name}_kernel")
    return replace(usage, is_kept=True, needs=needs) if usage.operator.keeps else None


def _control_flow(flow: graphs.ControlFlow, usage: Usage) -> Usage:
    return replace(usage, control_flow=flow, needs=(*usage.needs, flow.feature))


_ALL, _FLOATS = slice(None), (torch.float16, torch.bfloat16, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_with = functools.partial

# By kind, in the order in which they are applied. An operator's own variants are the kind
# "arguments", and come first.
TRAITS: dict[str, dict[str, Trait]] = {
    "dtypes": {
        **{dtype_name(dtype): _with(_cast, dtype, _ALL) for dtype in (*_FLOATS, *_INTEGERS)},
        "mixed_float16": _with(_cast, torch.float16, slice(1)),
        "mixed_bfloat16": _with(_cast, torch.bfloat16, slice(1)),
        "mixed_integer": _mixed_integer,
        "scalars": _scalars,
    },
    "shapes": {
        "rank0": _with(_shapes, [()], adds_usual_call=True),
        "ranks": _ranks,
        "empty": _empty,
        "ones": _with(_at_usual_rank, [(1, 1, 1, 1), (1, 9, 1, 1), (3, 1, 8, 1), (1, 1, 1, 12)]),
        "widths": _with(_at_usual_rank, [(1, 7, 2, 17), (1, 16, 3, 8), (1, 33, 2, 65)]),
        "long": _long,
        "broadcast": _broadcast,
        "dynamic": _dynamic,
    },
    "layouts": {
        "channels_last": _with(_input_layout, "channels_last", (4, 5)),
        "permuted": _with(_input_layout, "permuted", range(2, 6)),
        "sliced": _with(_input_layout, "sliced", range(1, 6)),
        "constant": _constant,
        "channels_last_weights": _with(_weight_layout, "channels_last", (4, 5)),
        "permuted_weights": _with(_weight_layout, "permuted", range(2, 6)),
        "sliced_weights": _with(_weight_layout, "sliced", range(1, 6)),
    },
    "values": {
        **{kind.name.lower(): _with(_values, kind) for kind in ValueClass},
        "negatives": _negatives,
        "offset": _offset,
    },
    "graphs": {
        "between": _between,
        "kept": _kept,
        "twice": _twice,
        "returned": _with(_within, graphs.returned),
        "aliases": _with(_within, graphs.aliases),
        "in_place": _with(_within, graphs.in_place),
        "branch": _with(_control_flow, graphs.BRANCH),
        "nested_branches": _with(_control_flow, graphs.NESTED_BRANCHES),
        "loop": _with(_control_flow, graphs.LOOP),
        "map": _with(_control_flow, graphs.MAP),
        "scan": _with(_control_flow, graphs.SCAN),
    },
}
_BY_NAME = {name: trait for kind in TRAITS.values() for name, trait in kind.items()}


def with_traits(operator: Operator, names: Sequence[str]) -> Usage | None:
    """Apply traits to the usual use of `operator`, in order. None if one of them does not apply.

    A name is that of a trait in `TRAITS`, or of one of the operator's variants. A trait whose name
    ends in `?` is left out where it does not apply, but one trait at least must apply.
    """
    usage = Usage.of(operator)
    for given in names:
        name = given.removesuffix("?")
        if name in operator.variants:
            harder: Usage | None = replace(
                usage, options={**usage.options, **operator.variants[name]}
            )
        else:
            harder = None if name in operator.without else _BY_NAME[name](usage)
        if harder is not None:
            usage = replace(harder, traits=(*usage.traits, name))
        elif name == given:
            return None
    return usage if usage.traits or not names else None
