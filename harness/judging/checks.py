"""Compares each output of each link with its references. `judge` makes the verdict of these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core.values import Value, Values, is_inexact, numpy_dtype
from harness.core.verdicts import Link
from harness.judging.bundle import Bundle, InputSet, OutputRule, Reference
from harness.judging.compare import (
    Comparison,
    QParams,
    Sample,
    compare,
    is_well_formed,
    is_wrong_at_the_start,
    widened,
)
from harness.judging.repeats import has_few_values
from harness.judging.rules import EXACT, NOISE_OF_NARROW_WEIGHTS, Bounded, Rule
from harness.judging.stated_tolerance import STATED_TOLERANCE, compare_stated
from harness.judging.tracking import is_beyond_noise, track


@dataclass(frozen=True)
class MethodCalls:
    """The input sets of a bundle that call one method. Each output is judged over all of them."""

    bundle: Bundle
    rules: Sequence[OutputRule]
    # Their numbers in the bundle.
    numbers: Sequence[int]

    @property
    def sets(self) -> list[InputSet]:
        """The input sets themselves."""
        return [self.bundle.sets[number] for number in self.numbers]


@dataclass(frozen=True, eq=False)
class OutputCheck:
    """One output of one link, compared with a reference."""

    calls: MethodCalls
    link: Link
    against: str
    output: int
    rule: Rule
    comparison: Comparison
    samples: Sequence[Sample]
    # The name of the layer, where the output is one of the probed program's.
    layer: str | None = None

    @property
    def name(self) -> str:
        """The comparison's key in a result's `errors`."""
        return f"{self.link} vs {self.against}{', by layer' if self.layer else ''}"

    @property
    def output_rule(self) -> OutputRule:
        """The output's rule as the bundle stores it, with its scale."""
        return self.calls.rules[self.output]

    @property
    def step(self) -> float | None:
        """The size of one step in the compared values, if they are quantized."""
        if (grid := self.output_rule.grid) is None:
            return None
        return grid.scale if is_inexact(self.samples[0].reference.spec.dtype) else 1.0


def misses_by_more_than_noise(check: OutputCheck) -> bool:
    """Say whether an output is much further from its reference than quantization explains."""
    calls, grid, noise = check.calls, check.output_rule.grid, []
    if graph_link(calls) is Link.QUANTIZED_GRAPH:
        floats = [given.references[Reference.FLOAT_MODEL] for given in calls.sets]
        noise = _samples(calls, check.output, _graph_outputs(calls), floats)
    outputs, noise = (
        [
            replace(own, actual=_real(own.actual, grid), reference=_real(own.reference, grid))
            for own in samples
        ]
        for samples in (check.samples, noise)
    )
    is_paired = all(own.actual.spec.shape == own.reference.spec.shape for own in noise)
    return is_beyond_noise(outputs, noise if is_paired else [])


def _real(value: Value, grid: QParams | None) -> Value:
    """Return the floats that a quantized output's integers stand for, or else `value` itself."""
    if grid is None or is_inexact(value.spec.dtype):
        return value
    return Value.of(np.asarray((widened(value) - grid.zero_point) * grid.scale))


def calls_by_method(bundle: Bundle) -> list[MethodCalls]:
    """Group a bundle's input sets by the method that they call."""
    numbers: dict[str, list[int]] = {}
    for number, input_set in enumerate(bundle.sets):
        numbers.setdefault(input_set.method, []).append(number)
    return [MethodCalls(bundle, bundle.rules_of(method), own) for method, own in numbers.items()]


def _graph_outputs(calls: MethodCalls) -> list[Values]:
    """Return what PyTorch computes for the graph that was lowered."""
    return [given.references.get(Reference.PYTORCH_GRAPH, given.expected) for given in calls.sets]


def graph_link(calls: MethodCalls) -> Link:
    """Return the form of the model that was lowered: the quantized graph, or the float model."""
    quantized = Reference.FLOAT_MODEL in calls.sets[0].references
    return Link.QUANTIZED_GRAPH if quantized else Link.FLOAT_MODEL


def _samples(
    calls: MethodCalls, output: int, actual: Sequence[Values], reference: Sequence[Values]
) -> list[Sample]:
    samples = []
    for position, (number, input_set) in enumerate(zip(calls.numbers, calls.sets, strict=True)):
        exact, bound, nudged, own_error = (
            input_set.references[name][output] if name in input_set.references else None
            for name in (
                Reference.FLOAT64,
                Reference.BOUND,
                Reference.NUDGED,
                Reference.PYTORCH_ERROR,
            )
        )
        label = calls.bundle.label(number)
        got, wanted = actual[position][output], reference[position][output]
        unrounded = _unrounded(input_set, output) if calls.rules[output].grid else None
        samples.append(Sample(label, got, wanted, exact, bound, nudged, unrounded, own_error))
    return samples


def _unrounded(input_set: InputSet, output: int) -> Value | None:
    """Return values that tell a quantized output's computations apart, if the set has any."""
    graph = input_set.references.get(Reference.PYTORCH_GRAPH, input_set.expected)[output]
    floats = input_set.references.get(Reference.FLOAT_MODEL)
    if floats and not np.array_equal(floats[output].array, graph.array):
        return floats[output]
    # The module came quantized. Its different computations share a few hundred output values.
    return graph if has_few_values(input_set.inputs) else None


def _against_graph(
    calls: MethodCalls, link: Link, outputs: Sequence[Values]
) -> Iterator[OutputCheck]:
    for number, output in enumerate(calls.rules):
        rule = calls.bundle.rule(output.name)
        samples = _samples(calls, number, outputs, _graph_outputs(calls))
        against = calls.bundle.expected_from or graph_link(calls)
        if calls.bundle.expected_from and Reference.FLOAT_MODEL in calls.sets[0].references:
            # Quantizing the expected floats clipped them, which would hide a range that is wrong.
            floats = [given.references[Reference.FLOAT_MODEL] for given in calls.sets]
            samples = _samples(calls, number, outputs, floats)
            samples = [_dequantized(sample, output.grid) for sample in samples]
        comparison = compare(rule, output.grid, samples)
        yield (check := OutputCheck(calls, link, against, number, rule, comparison, samples))
        if any(given.tolerance for given in calls.sets) and comparison.malformed is None:
            yield _against_stated_tolerance(check)


def _against_stated_tolerance(check: OutputCheck) -> OutputCheck:
    """Compare the samples of `check` again, in the input sets that state a tolerance."""
    stated = [
        (sample, given.tolerance)
        for sample, given in zip(check.samples, check.calls.sets, strict=True)
        # An earlier sample's problem may have kept the rule from seeing this one's shape.
        if given.tolerance and is_well_formed(sample)
    ]
    comparison = compare_stated(stated, check.step or 0.0)
    samples = [sample for sample, _ in stated]
    return replace(check, against=STATED_TOLERANCE, comparison=comparison, samples=samples)


def reference_checks(calls: MethodCalls) -> Iterator[OutputCheck]:
    """Compare each link before the device with those before it, from the bundle alone."""
    graph, link = _graph_outputs(calls), graph_link(calls)
    for number, output in enumerate(calls.rules):
        rule = calls.bundle.rule(output.name)
        if isinstance(rule, Bounded):
            samples = _samples(calls, number, graph, graph)
            comparison = compare(rule, None, samples)
            yield OutputCheck(calls, link, "float64", number, rule, comparison, samples)
        if link is Link.QUANTIZED_GRAPH and calls.bundle.expected_from is None:
            yield _against_float_model(calls, number, rule)
    if calls.bundle.tosa_rule is not None:
        yield from _against_graph(calls, Link.TOSA_GRAPH, [given.expected for given in calls.sets])


def _against_float_model(calls: MethodCalls, output: int, rule: Rule) -> OutputCheck:
    floats = [given.references[Reference.FLOAT_MODEL] for given in calls.sets]
    grid = calls.rules[output].grid
    if calls.rules[output].narrow_weights:
        rule = replace(rule, max_quantization_noise=NOISE_OF_NARROW_WEIGHTS)
    every = [
        _dequantized(own, grid) for own in _samples(calls, output, _graph_outputs(calls), floats)
    ]
    samples = [sample for sample, given in zip(every, calls.sets, strict=True) if given.in_range]
    # Inputs that were not calibrated on may rightly be clipped, so they only give the figure.
    stored = [given.references for given in calls.sets if given.in_range]
    parts = [own[Reference.PARTS][output] for own in stored if Reference.PARTS in own]
    comparison = (
        track(rule, samples, parts) if samples else Comparison(None, track(rule, every).figures)
    )
    return OutputCheck(
        calls, Link.QUANTIZED_GRAPH, Link.FLOAT_MODEL, output, rule, comparison, samples
    )


def _dequantized(sample: Sample, grid: QParams | None) -> Sample:
    """Return `sample` with floats for the integers that stand for a float output."""
    floats = sample.reference.spec.dtype
    if grid is None or is_inexact(sample.actual.spec.dtype) or not is_inexact(floats):
        return sample
    if len(sample.actual.data) != sample.actual.spec.nbytes:
        return sample
    values = _real(sample.actual, grid).array
    return replace(sample, actual=Value.of(np.asarray(values, numpy_dtype(floats))))


def device_checks(
    calls: MethodCalls, source: Link, outputs: Sequence[Values]
) -> Iterator[OutputCheck]:
    """Compare the `outputs` that the link `source` gave for `calls` with the links before it."""
    if (tosa_rule := calls.bundle.tosa_rule) is not None:
        expected = [given.expected for given in calls.sets]
        for number, output in enumerate(calls.rules):
            rule = calls.bundle.rule(tosa_rule) if output.grid else EXACT
            samples = _samples(calls, number, outputs, expected)
            comparison = compare(rule, output.grid, samples)
            yield OutputCheck(calls, source, Link.TOSA_GRAPH, number, rule, comparison, samples)
    yield from _against_graph(calls, source, outputs)


def zeros_would_pass(calls: MethodCalls) -> bool:
    """Say whether outputs of zero bytes, or of integers that stand for zero, meet every rule."""
    grids = [rule.grid for rule in calls.rules]
    integers = (not is_inexact(value.spec.dtype) for value in calls.sets[0].expected)
    differ = any(grid and is_integer for grid, is_integer in zip(grids, integers, strict=False))
    plain: list[QParams | None] = [None] * len(grids)
    for own in [plain, grids] if differ else [plain]:
        zeros = [tuple(map(_zeros, given.expected, own)) for given in calls.sets]
        if calls.bundle.expected_from is None and any(
            is_wrong_at_the_start(calls.bundle.rule(output.name), output.grid, sample)
            for number, output in enumerate(calls.rules)
            for sample in _samples(calls, number, zeros, _graph_outputs(calls))
        ):
            continue
        if not any(check.comparison.problem for check in _against_graph(calls, Link.DEVICE, zeros)):
            return True
    return False


def _zeros(like: Value, grid: QParams | None) -> Value:
    if grid is None or is_inexact(like.spec.dtype):
        return Value(like.spec, bytes(len(like.data)))
    return Value(
        like.spec, np.full(like.spec.shape, grid.zero_point).astype(like.spec.dtype).tobytes()
    )
