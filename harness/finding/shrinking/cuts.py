"""Edits that take calls out of a graph."""

import dataclasses
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import torch

from harness.finding.graph_form.graph import Graph, Leaf, Ref
from harness.finding.graph_form.source import pinned

# A name for the edit that stays the same while other parts of the graph change, and its result.
Edits = Iterator[tuple[Hashable, Graph]]

_FEW_CALLS = 4


def cuts(graph: Graph) -> Edits:
    """Yield edits that remove calls or outputs, beginning with those that remove the most."""
    if len(graph.calls) < 2:
        return
    graph = pinned(graph)
    values = [graph.values(number) for number in range(graph.sample_count)]
    tensors = {name for name, value in values[0].items() if isinstance(value, torch.Tensor)}
    names = [call.name for call in graph.calls]
    if len(names) <= _FEW_CALLS:
        for name in filter(tensors.__contains__, names):
            alone = graph.edited(outputs=[name])
            yield ("alone", name), _fed(alone, tensors - {name}, values)
    count = len(names) // 2
    while count:
        yield ("end", names[-count]), prefix(graph, len(names) - count, tensors)
        yield ("start", names[count]), _fed(graph, tensors & set(names[:count]), values)
        count //= 2
    if len(graph.outputs) > 1:
        yield from ((("output", name), graph.edited(outputs=[name])) for name in graph.outputs)
    for call in graph.calls:
        if call.for_effect:
            yield ("drop", call.name), graph.edited(calls=[c for c in graph.calls if c is not call])
        elif call.name in tensors and call.operands:
            yield ("bypass", call.name), _bypassed(graph, call.name, call.operands[0])
            yield ("feed", call.name), _fed(graph, {call.name}, values)


def prefix(graph: Graph, count: int, tensors: Collection[str]) -> Graph:
    """Return the first `count` calls, whose outputs are the `tensors` that the rest would read."""
    wanted = {*graph.outputs, *(name for call in graph.calls[count:] for name in call.operands)}
    calls = graph.calls[:count]
    outputs = [call.name for call in calls if call.name in wanted and call.name in tensors]
    return graph.edited(calls=calls, outputs=outputs)


def _fed(graph: Graph, names: Collection[str], values: list[dict[str, Any]]) -> Graph:
    """Replace the named calls with inputs, which hold what those calls gave."""
    calls = [call for call in graph.calls if call.name not in names]
    outputs = [name for name in graph.outputs if name not in names]
    used = {name for call in calls for name in call.operands}
    inputs = [
        Leaf.holding(call.name, "input", (sample[call.name] for sample in values))
        for call in graph.calls
        if call.name in names and call.name in used
    ]
    return graph.edited(leaves=[*graph.leaves, *inputs], calls=calls, outputs=outputs)


def _bypassed(graph: Graph, name: str, operand: str) -> Graph:
    def redirect(ref: Ref) -> Ref:
        return Ref(operand) if ref.name == name else ref

    outputs = dict.fromkeys(redirect(Ref(output)).name for output in graph.outputs)
    return graph.edited(calls=[call.with_refs(redirect) for call in graph.calls], outputs=outputs)


def without_calibration(graph: Graph) -> Edits:
    """Yield the edit that drops the calibration data, if the graph has any."""
    if graph.sample_count > 1:
        inputs = [dataclasses.replace(leaf, samples=leaf.samples[:1]) for leaf in graph.inputs]
        yield "calibration", graph.replacing(*inputs)
