"""Works out what each layer of a network should return, and how noisy it is once quantized."""

import functools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from harness.core.values import NO_DATA
from harness.graphs.layers import LayeredGraph, float_ends, node_values, quantized_ends
from harness.graphs.model import Example
from harness.graphs.tensors import cloned, leaves, to_value
from harness.judging.bundle import InputSet, OutputRule, ProbedLayer, Reference
from harness.references.dynamic_layers import dynamic_ends
from harness.references.references import References, call_afresh
from harness.references.traced import Arithmetic


def layer_ends(graph: Graph) -> list[Node]:
    """Return where the layers of `graph` end: at its quantize steps, or else at float values."""
    return quantized_ends(graph) or dynamic_ends(graph) or float_ends(graph)


def described_layers(
    graph: LayeredGraph, float_graph: GraphModule | None, examples: Sequence[Example]
) -> tuple[ProbedLayer, ...]:
    """Return the layers of `graph`, each with its quantization noise.

    Args:
        graph: The graph that is lowered.
        float_graph: The float model under the same node names, or None if there is none.
        examples: The noise is measured on those that are in range, or failing those on all.
    """
    distance: dict[int, float] = {}
    signal: dict[int, float] = {}
    if float_graph is not None:
        probed, names = graph.probed(), {layer.result for layer in graph.layers}
        for example in [example for example in examples if example.in_range] or examples:
            quantized = call_afresh(probed, example.arguments)[1]
            floats = node_values(float_graph, leaves(example.arguments), names)
            for layer in graph.layers:
                number = layer.output
                wanted: Any = floats.get(layer.result)
                if _are_comparable(got := quantized[number], wanted):
                    finite = wanted.isfinite()
                    distance[number] = distance.get(number, 0) + _energy((got - wanted)[finite])
                    signal[number] = signal.get(number, 0) + _energy(wanted[finite])
    noise = {
        number: math.sqrt(distance[number] / energy)
        for number, energy in signal.items()
        if energy and math.isfinite(distance[number])
    }
    return tuple(
        ProbedLayer(
            own.module, own.operator, own.output, own.sources, noise.get(own.output), own.line
        )
        for own in graph.layers
    )


class LayerReferences:
    """Computes each layer's rule, and its references from the results of the layers before it.

    Args:
        graph: The graph that is lowered, which no pass has touched.
        xnnpack_steps: The steps that XNNPACK takes, and computes otherwise than the graph says.
        arithmetic: What is particular to the device's floats.
    """

    def __init__(
        self, graph: LayeredGraph, xnnpack_steps: Collection[str], arithmetic: Arithmetic
    ) -> None:
        self._graph = graph
        self._cut = graph.cut()
        self._xnnpack_steps = frozenset(xnnpack_steps)
        self._arithmetic = arithmetic
        # The cut graph is exported once for each set of shapes, so that none need be dynamic.
        self._by_shapes: dict[str, References] = {}
        self.rules: tuple[OutputRule, ...] = ()

    def input_set(self, example: Example, observed: Sequence[Any]) -> InputSet:
        """Return the references for the probed program, given what it returned for `example`."""
        own = leaves(example.arguments)
        arguments = (*own, *(observed[number] for number in self._graph.cut_inputs))
        references = self._references(arguments)
        self.rules = references.rules
        input_set = references.input_set(replace(example, arguments=arguments, tolerance=None))
        results = {
            layer.output: layer.result
            for layer in self._graph.layers
            if self.rules[layer.output].grid is not None
        }
        values = node_values(self._cut, arguments, set(results.values())) if results else {}
        unrounded = tuple(
            to_value(values.get(results[number])) if number in results else NO_DATA
            for number in range(len(self.rules))
        )
        stored = {**input_set.references, Reference.UNROUNDED: unrounded}
        # It would only be the cut graph again, without XNNPACK's arithmetic.
        stored.pop(Reference.FLOAT_MODEL, None)
        return replace(input_set, inputs=input_set.inputs[: len(own)], references=stored)

    def _references(self, arguments: tuple[Any, ...]) -> References:
        shapes = repr([getattr(argument, "shape", argument) for argument in arguments])
        if shapes not in self._by_shapes:
            # No pass sees this export, so it can share the weights and be used again.
            export = functools.cache(lambda: torch.export.export(self._cut, cloned(arguments)))
            references = References(self._cut, None, export(), export, None, self._arithmetic)
            references.xnnpack_steps = self._xnnpack_steps
            self._by_shapes[shapes] = references
        return self._by_shapes[shapes]


def _are_comparable(got: Any, wanted: Any) -> bool:
    tensors = isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor)
    return tensors and got.shape == wanted.shape and wanted.is_floating_point()


def _energy(values: torch.Tensor) -> float:
    return float(values.double().square().sum())
