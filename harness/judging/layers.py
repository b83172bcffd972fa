"""Judges each layer of a network on the inputs that the device itself gave it.

A second program, the probed one, returns every layer's result. A layer's reference was computed
from the results of the layers before it, so it holds only where the device gives those again.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.core.values import NO_DATA, Value, Values
from harness.judging.bundle import Bundle, ProbedLayer, Probes, Reference
from harness.judging.compare import Comparison, Sample, compare
from harness.judging.rules import Rule


@dataclass(frozen=True)
class LayerCheck:
    """One layer, compared with its reference."""

    layer: ProbedLayer
    rule: Rule
    comparison: Comparison
    samples: Sequence[Sample]

    @property
    def name(self) -> str:
        """The layer's module, operator and line of source, for a message."""
        line = f", from {self.layer.line}" if self.layer.line else ""
        return f"{self.layer.module} ({self.layer.operator}{line})"


@dataclass(frozen=True)
class LayerFindings:
    """What the probes show.

    Attributes:
        checks: Each layer that could be judged, in the order of the graph.
        same_outputs: Whether the probed program returned the shipped one's outputs, byte for byte.
            Only then does anything here hold for the shipped program.
        obstacle: Why the layers cannot clear the shipped program, even if none of them fails.
    """

    checks: Sequence[LayerCheck] = ()
    same_outputs: bool = False
    obstacle: str | None = None

    @property
    def departure(self) -> LayerCheck | None:
        """The first layer that misses its rule."""
        return next((check for check in self.checks if check.comparison.problem), None)

    @property
    def accuses(self) -> bool:
        """Whether a layer of the shipped program is shown to be wrong."""
        return self.same_outputs and self.departure is not None

    @property
    def clears(self) -> bool:
        """Whether every layer of the shipped program is shown to be right."""
        return bool(self.checks) and self.obstacle is None and self.departure is None


def activation_digest(value: Value) -> str:
    """Return a short digest of a layer's result, whatever its order in memory."""
    return hashlib.sha256(value.array.tobytes()).hexdigest()[:16]


def judge_layers(bundle: Bundle, output_sets: Sequence[Values]) -> LayerFindings:
    """Hold each probed layer of `bundle` to its rule.

    Args:
        bundle: The shipped program's, with or without probes.
        output_sets: The shipped program's outputs, from the link whose layers were probed.
    """
    if (probes := bundle.probes) is None:
        return LayerFindings(obstacle=bundle.why_unprobed or "no probes were recorded")
    observed = [given.references[Reference.ACTIVATIONS] for given in probes.bundle.sets]
    changed = [
        {number for number, value in enumerate(values) if activation_digest(value) != basis[number]}
        for values, basis in zip(observed, probes.basis, strict=True)
    ]
    checks, unjudged = [], []
    for layer in probes.layers:
        usable = [n for n, numbers in enumerate(changed) if numbers.isdisjoint(layer.sources)]
        if usable:
            checks.append(_check(bundle, probes, layer, usable))
        if len(usable) < len(changed):
            unjudged.append(layer)
    same_outputs = all(
        len(output.data) == output.spec.nbytes and output.stored_as(probed.spec.dim_order) == probed
        for outputs, values in zip(output_sets, observed, strict=True)
        for output, probed in zip(outputs, values, strict=False)
    )
    obstacle = None
    if not same_outputs:
        obstacle = "the probed program's outputs are not the shipped program's"
    elif unjudged:
        obstacle = (
            f"the stored references are for other activations than this device gives "
            f"{unjudged[0].module}. Run the case itself on this device"
        )
    return LayerFindings(checks, same_outputs, obstacle)


def describe_noise(layers: Sequence[ProbedLayer]) -> str | None:
    """Name the noisiest layer and the one that adds most, or return None if no noise is known."""
    noise = {layer.output: layer.noise for layer in layers if layer.noise is not None}
    if not noise:
        return None

    def before(layer: ProbedLayer) -> float:
        return max((noise.get(source, 0.0) for source in layer.sources), default=0.0)

    known = [layer for layer in layers if layer.output in noise]
    noisiest = max(known, key=lambda layer: noise[layer.output])
    # Independent errors add in quadrature, so a layer's own share is a difference of squares.
    source = max(known, key=lambda layer: noise[layer.output] ** 2 - before(layer) ** 2)
    text = f"The noisiest layer is {noisiest.module} ({noisiest.operator}), at {noisiest.noise:.1%}"
    where = "there" if source is noisiest else f"in {source.module} ({source.operator})"
    return f"{text}. The noise grows most {where}, from {before(source):.1%} to {source.noise:.1%}"


def _check(bundle: Bundle, probes: Probes, layer: ProbedLayer, usable: Sequence[int]) -> LayerCheck:
    output = probes.bundle.rules[layer.output]
    samples = []
    for number in usable:
        given = probes.bundle.sets[number]
        stored = {name: values[layer.output] for name, values in given.references.items()}
        actual, expected = stored[Reference.ACTIVATIONS], given.expected[layer.output]
        unrounded = stored.get(Reference.UNROUNDED, NO_DATA)
        samples.append(
            Sample(
                bundle.label(number),
                actual,
                expected,
                stored.get(Reference.FLOAT64),
                stored.get(Reference.BOUND),
                unrounded=_with_zeros_as_one(unrounded, actual, expected),
                pytorch_error=stored.get(Reference.PYTORCH_ERROR),
            )
        )
    rule = bundle.rule(output.name)
    return LayerCheck(layer, rule, compare(rule, output.grid, samples), samples)


def _with_zeros_as_one(unrounded: Value, actual: Value, expected: Value) -> Value:
    """Return a layer's unrounded results, with its right zeros marked as one computation.

    After a ReLU most results may be zero. Counted in full, they would dilute an offset in the rest
    until it met the limits. A zero that the device got wrong still counts by itself.
    """
    if unrounded.spec.shape != actual.spec.shape or not unrounded.data:
        return unrounded
    is_right_zero = (unrounded.array == 0) & (actual.array == expected.array)
    # Any value will do but zero and the extremes, which are taken for a clamp's bounds.
    return Value.of(np.where(is_right_zero, unrounded.array.max() / 3, unrounded.array))
