"""Edits that keep a graph's calls, and make their arguments plainer or smaller."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from harness.finding.graph_form.graph import Graph, GraphCall, Leaf, Ref
from harness.finding.graph_form.source import runs_eagerly
from harness.finding.graph_form.traits import NATIVE_STRIDE, has_wide_stride, shared_leaves
from harness.finding.shrinking.cuts import Edits

# A leaf and an axis, or a call, an argument and a place in its list.
_Place = tuple[str, str | None, int | None]

_MOST_COUPLED = 4
_MOST_PLACES = 12
# These integers choose, and do not measure.
_NOT_SIZES = ("dim", "dims", "dim0", "dim1", "quant_min", "quant_max", "zero_point")


def random_values(graph: Graph) -> Edits:
    """Yield edits that draw values in place of stored ones, so that no data file is needed."""
    stored = [
        replace(leaf, samples=())
        for leaf in graph.leaves
        if len(leaf.samples) == 1 and not leaf.dtype.is_complex
    ]
    if stored:
        yield "values", graph.replacing(*stored)
        for seed in (1, 2):
            yield ("values", seed), replace(graph.replacing(*stored), seed=graph.seed + seed)
    for leaf in stored:
        yield ("values", leaf.name), graph.replacing(leaf)


def plainer(graph: Graph) -> Edits:
    """Yield an edit that takes away each of the graph's traits."""
    for leaf in graph.leaves:
        if leaf.channels_last:
            yield ("layout", leaf.name), graph.replacing(replace(leaf, channels_last=False))
    if other := [leaf for leaf in graph.leaves if leaf.dtype is not torch.float32]:
        yield "dtype", graph.replacing(*map(_as_float32, other))
    if shared_leaves(graph):
        yield "sharing", _unshared(graph)
    batched: list[_Place] = [
        (leaf.name, None, 0) for leaf in graph.inputs if len(leaf.shape) > 2 and leaf.shape[0] > 1
    ]
    if batched:
        yield "batch", _resized(graph, batched, 1)
    for call in graph.calls:
        if call.works_in_place and not call.for_effect and (pure := _out_of_place(call)):
            yield ("in place", call.name), graph.replacing(replace(call, operator=pure))
        for name in call.options:
            yield ("default", call.name, name), _defaulted(graph, call, name)
        if "padding" in call.options and not runs_eagerly(_defaulted(graph, call, "padding")):
            yield ("unpadded", call.name), _padded_beforehand(graph, call)
        if has_wide_stride(call):
            strides = [min(stride, NATIVE_STRIDE) for stride in call.arguments["stride"]]
            narrower = replace(call, arguments={**call.arguments, "stride": strides})
            yield ("stride", call.name), graph.replacing(narrower)


def smaller(graph: Graph) -> Edits:
    """Yield edits that lower a size, together with the equal sizes that must match it."""
    for size, places in sorted(_places(graph).items(), reverse=True):
        # Faults come and go with remainders, so the sizes just below are tried as well as halves.
        nearby = {1, 2, 3, 4, size // 4, size // 2, *range(size - 4, size)}
        for wanted in sorted(lower for lower in nearby if 0 < lower < size):
            for chosen in _coupled(graph, places, wanted):
                yield (chosen, wanted), _resized(graph, chosen, wanted)


def _as_float32(leaf: Leaf) -> Leaf:
    return replace(leaf, dtype=torch.float32, samples=tuple(x.real.float() for x in leaf.samples))


def _out_of_place(call: GraphCall) -> object:
    _, name, overload = str(call.operator).split(".")
    return getattr(getattr(torch.ops.aten, name.removesuffix("_"), None), overload, None)


def _unshared(graph: Graph) -> Graph:
    shared = {leaf.name: leaf for leaf in graph.leaves if leaf.name in shared_leaves(graph)}
    leaves, calls = list(graph.leaves), []
    for call in graph.calls:
        own = {name: f"{name}_{call.name}" for name in call.operands if name in shared}
        leaves += [replace(shared[name], name=copy) for name, copy in own.items()]
        calls.append(call.with_refs(lambda ref, own=own: Ref(own.get(ref.name, ref.name))))  # type: ignore[misc]
    return graph.edited(leaves=leaves, calls=calls)


def _defaulted(graph: Graph, call: GraphCall, name: str) -> Graph:
    rest = {key: value for key, value in call.arguments.items() if key != name}
    parts: list[Leaf | GraphCall] = [replace(call, arguments=rest)]
    # Without groups, a convolution's weights must span all the channels.
    for leaf in graph.leaves:
        if name == "groups" and Ref(leaf.name) == rest.get("weight") and leaf.role != "input":
            shape = (leaf.shape[0], leaf.shape[1] * call.arguments[name], *leaf.shape[2:])
            parts.append(replace(leaf, shape=shape, samples=()))
    return graph.replacing(*parts)


def _padded_beforehand(graph: Graph, call: GraphCall) -> Graph:
    """Drop the call's padding, and make its input larger by as much."""
    padding = call.arguments["padding"]
    leaf = next((leaf for leaf in graph.inputs if leaf.name == call.operands[0]), None)
    if leaf is None or not isinstance(padding, list):
        return graph
    added = [0] * (len(leaf.shape) - len(padding)) + padding
    shape = tuple(size + 2 * more for size, more in zip(leaf.shape, added, strict=True))
    sides = [more for more in reversed(padding) for _ in range(2)]
    samples = tuple(torch.nn.functional.pad(sample, sides) for sample in leaf.samples)
    larger = replace(leaf, shape=shape, samples=samples)
    return _defaulted(graph.replacing(larger), call, "padding")


def _places(graph: Graph) -> dict[int, list[_Place]]:
    places: dict[int, list[_Place]] = defaultdict(list)
    for leaf in graph.leaves:
        for axis, size in enumerate(leaf.shape):
            places[size].append((leaf.name, None, axis))
    for call in graph.calls:
        for name, value in call.arguments.items():
            items = enumerate(value) if isinstance(value, list) else [(None, value)]
            for index, item in items:
                if type(item) is int and name not in _NOT_SIZES and call.family != "getitem":
                    places[item].append((call.name, name, index))
    return places


def _coupled(graph: Graph, places: list[_Place], wanted: int) -> Iterator[tuple[_Place, ...]]:
    """Yield the smallest sets of places that eager PyTorch lets change to `wanted` together."""
    found: list[set[_Place]] = []
    most = _MOST_COUPLED if len(places) <= _MOST_PLACES else 1
    subsets = [itertools.combinations(places, count) for count in range(1, most + 1)]
    for chosen in itertools.chain(*subsets, [tuple(places)]):
        is_new = not any(subset <= set(chosen) for subset in found)
        if is_new and runs_eagerly(_resized(graph, chosen, wanted)):
            found.append(set(chosen))
            yield chosen


def _resized(graph: Graph, places: Sequence[_Place], size: int) -> Graph:
    parts: dict[str, Leaf | GraphCall] = {part.name: part for part in graph.leaves}
    parts |= {part.name: part for part in graph.calls}
    for name, argument, index in places:
        part = parts[name]
        if isinstance(part, Leaf):
            assert index is not None
            shape = (*part.shape[:index], size, *part.shape[index + 1 :])
            samples = tuple(x.narrow(index, 0, size).contiguous() for x in part.samples)
            parts[name] = replace(part, shape=shape, samples=samples)
        else:
            assert argument is not None
            old = part.arguments[argument]
            new = size if index is None else [*old[:index], size, *old[index + 1 :]]
            arguments = {**part.arguments, argument: new}
            parts[name] = replace(
                part, arguments=GraphCall.of(name, part.operator, (), arguments).arguments
            )
    return graph.replacing(*parts.values())
