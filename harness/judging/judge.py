"""Judges a device's outputs against a bundle, link by link."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from harness.core.values import Value, Values, is_inexact, numpy_dtype
from harness.core.verdicts import Link, Verdict
from harness.judging.bundle import Bundle, InputSet, OutputRule, Reference
from harness.judging.compare import Comparison, Figures, QParams, Sample, compare, widened
from harness.judging.error_map import ErrorMap, map_errors
from harness.judging.error_size import error_size
from harness.judging.repeats import has_few_values
from harness.judging.rules import EXACT, Bounded, Rule
from harness.judging.tracking import track


class ProblemKind(Enum):
    """How an output is wrong."""

    # Its shape, dtype or size, or the number of outputs.
    STRUCTURE = auto()
    NON_FINITE = auto()
    VALUES = auto()


@dataclass(frozen=True)
class BrokenComparison:
    """The facts of the first comparison that failed, which the message puts into words."""

    kind: ProblemKind
    # What is wrong and where, for showing to a user.
    description: str
    # The number of the input set that shows it.
    input_set: int = 0
    # Its key in `Judgement.errors`. It is None if the outputs could not even be paired up.
    name: str | None = None
    # Later links that also depart from the link directly before them.
    later_links: tuple[Link, ...] = ()


@dataclass(frozen=True)
class Judgement:
    """The verdict on one run's outputs, with the figures behind it."""

    verdict: Verdict
    message: str
    # The first one that broke.
    link: Link | None = None
    # For each comparison made, the figures of each output.
    errors: dict[str, list[Figures]] = field(default_factory=dict)
    error_map: ErrorMap | None = None
    broken: BrokenComparison | None = None


@dataclass(frozen=True)
class _Calls:
    """The input sets of a bundle that call one method. Each output is judged over all of them."""

    bundle: Bundle
    rules: Sequence[OutputRule]
    # Their numbers in the bundle.
    numbers: Sequence[int]

    @property
    def sets(self) -> list[InputSet]:
        return [self.bundle.sets[number] for number in self.numbers]


@dataclass(frozen=True)
class _Check:
    """One output of one link, compared with a reference."""

    calls: _Calls
    link: Link
    against: str
    output: int
    rule: Rule
    comparison: Comparison
    samples: Sequence[Sample]

    @property
    def name(self) -> str:
        return f"{self.link} vs {self.against}"


def judge(bundle: Bundle, output_sets: Sequence[Values], source: Link = Link.DEVICE) -> Judgement:
    """Compare outputs with a bundle's references. No other function can give a pass.

    A model takes up to four forms, called links: the float model, the quantized graph, the TOSA
    graph and the device's program. Each is compared with those before it, and the first
    comparison that fails shows which tool is at fault.

    Args:
        bundle: Holds the references, and the rule for each output.
        output_sets: The outputs for each of the bundle's input sets.
        source: The link that the outputs come from.

    Returns:
        A `pass`, a `mismatch`, an `inconclusive` if quantization could explain every miss, or an
        `invalid_case` if the case can show nothing about a device.
    """
    if broken := _miscounted(bundle, output_sets):
        message = f"{broken.description}\nFirst broken link: {source}"
        return Judgement(Verdict.MISMATCH, message, source, broken=broken)
    by_method = _calls_by_method(bundle)
    checks = [check for calls in by_method for check in _reference_checks(calls)]
    for calls in by_method:
        checks += _device_checks(calls, source, [output_sets[number] for number in calls.numbers])
    errors: dict[str, list[Figures]] = {}
    for check in checks:
        figures = check.comparison.figures
        if check.comparison.problem and _is_next(check, bundle):
            figures = figures | error_size(check.samples, _step(check))
        errors.setdefault(check.name, []).append(figures)

    if failed := [check for check in checks if check.comparison.problem]:
        accusing = [check for check in failed if not check.comparison.inconclusive]
        failed = accusing or failed
        first, wrong_call = _earliest(failed)
        broken = _describe(first, failed)
        # If eager PyTorch misses the bound, the case cannot say anything about a device.
        verdict = Verdict.INVALID_CASE if first.against == "float64" else Verdict.MISMATCH
        lines = [
            f"The {first.link} departs from the {first.against} (rule '{first.rule.name}').",
            broken.description,
            *([] if wrong_call is None else [f"First wrong call: {bundle.label(wrong_call)}"]),
            f"First broken link: {first.link}",
            # So that an expectation of one link's fault need not hide a later one's.
            *(f"Broken too: {link}" for link in broken.later_links),
        ]
        if not accusing:
            verdict = Verdict.INCONCLUSIVE
            lines = [*lines[:2], "Quantization could explain that, so the device is not accused."]
        spread = first.comparison.spread
        error_map = None if spread is None else map_errors(spread, first.output)
        link = first.link if accusing else None
        return Judgement(verdict, "\n".join(lines), link, errors, error_map, broken)
    if all(map(_zeros_would_pass, by_method)):
        message = (
            "Outputs of all zeros would pass, so this case proves nothing. "
            "Choose inputs or weights that give other values"
        )
        return Judgement(Verdict.INVALID_CASE, message, None, errors)
    return Judgement(Verdict.PASS, _summary(bundle), None, errors)


def _calls_by_method(bundle: Bundle) -> list[_Calls]:
    numbers: dict[str, list[int]] = {}
    for number, input_set in enumerate(bundle.sets):
        numbers.setdefault(input_set.method, []).append(number)
    return [_Calls(bundle, bundle.rules_of(method), own) for method, own in numbers.items()]


def _step(check: _Check) -> float | None:
    """Return the size of one step in the compared values, if they are quantized."""
    grid = check.calls.rules[check.output].grid
    if grid is None:
        return None
    return grid.scale if is_inexact(check.samples[0].reference.spec.dtype) else 1.0


def _earliest(failed: Sequence[_Check]) -> tuple[_Check, int | None]:
    """Return the failed check to report and, in a scenario, the first call that is wrong alone.

    That call matters most, since a spoilt buffer makes every later one wrong too.
    """
    first = min(failed, key=lambda check: list(Link).index(check.link))
    bundle = first.calls.bundle
    if first.against == Link.FLOAT_MODEL and first.link is Link.QUANTIZED_GRAPH:
        return first, None
    if not any(input_set.continues for input_set in bundle.sets):
        return first, None
    wrong = (
        (check, number)
        for check in failed
        if check.name == first.name
        for number, sample in zip(check.calls.numbers, check.samples, strict=True)
        if compare(check.rule, check.calls.rules[check.output].grid, [sample]).problem
    )
    return min(wrong, key=lambda found: found[1], default=(first, None))


def _describe(first: _Check, failed: Sequence[_Check]) -> BrokenComparison:
    bundle, comparison = first.calls.bundle, first.comparison
    if comparison.spread is None:
        kind, label = ProblemKind.STRUCTURE, comparison.malformed
    else:
        kind = ProblemKind.NON_FINITE if comparison.misplaces_non_finite else ProblemKind.VALUES
        label = comparison.spread.label
    number = next((n for n in first.calls.numbers if bundle.label(n) == label), 0)
    later = dict.fromkeys(
        check.link for check in failed if check.link is not first.link and _is_next(check, bundle)
    )
    description = f"Output {first.output}, {comparison.problem}"
    return BrokenComparison(kind, description, number, first.name, tuple(later))


def _is_next(check: _Check, bundle: Bundle) -> bool:
    """Say whether a link is compared with the one just before, whose fault it cannot inherit."""
    skips_tosa = check.link is Link.DEVICE and check.against is not Link.TOSA_GRAPH
    return bundle.tosa_rule is None or not skips_tosa


def _miscounted(bundle: Bundle, output_sets: Sequence[Values]) -> BrokenComparison | None:
    if not bundle.sets or len(output_sets) != len(bundle.sets):
        text = f"Got outputs for {len(output_sets)} input sets, expected {len(bundle.sets)}"
        return BrokenComparison(ProblemKind.STRUCTURE, text)
    for number, outputs in enumerate(output_sets):
        expected = len(bundle.rules_of(bundle.sets[number].method))
        if not outputs or len(outputs) != expected:
            text = f"Got {len(outputs)} outputs for {bundle.label(number)}, expected {expected}"
            return BrokenComparison(ProblemKind.STRUCTURE, text, number)
    return None


def _graph_outputs(calls: _Calls) -> list[Values]:
    """Return what PyTorch computes for the graph that was lowered."""
    return [given.references.get(Reference.PYTORCH_GRAPH, given.expected) for given in calls.sets]


def _graph_link(calls: _Calls) -> Link:
    quantized = Reference.FLOAT_MODEL in calls.sets[0].references
    return Link.QUANTIZED_GRAPH if quantized else Link.FLOAT_MODEL


def _samples(
    calls: _Calls, output: int, actual: Sequence[Values], reference: Sequence[Values]
) -> list[Sample]:
    samples = []
    for position, (number, input_set) in enumerate(zip(calls.numbers, calls.sets, strict=True)):
        exact, bound, nudged = (
            input_set.references[name][output] if name in input_set.references else None
            for name in (Reference.FLOAT64, Reference.BOUND, Reference.NUDGED)
        )
        label = calls.bundle.label(number)
        got, wanted = actual[position][output], reference[position][output]
        unrounded = _unrounded(input_set, output) if calls.rules[output].grid else None
        samples.append(Sample(label, got, wanted, exact, bound, nudged, unrounded))
    return samples


def _unrounded(input_set: InputSet, output: int) -> Value | None:
    """Return values that tell a quantized output's computations apart, if the set has any."""
    graph = input_set.references.get(Reference.PYTORCH_GRAPH, input_set.expected)[output]
    floats = input_set.references.get(Reference.FLOAT_MODEL)
    if floats and not np.array_equal(floats[output].array, graph.array):
        return floats[output]
    # The module came quantized. Its different computations share a few hundred output values.
    return graph if has_few_values(input_set.inputs) else None


def _against_graph(calls: _Calls, link: Link, outputs: Sequence[Values]) -> Iterator[_Check]:
    for number, output in enumerate(calls.rules):
        rule = calls.bundle.rule(output.name)
        samples = _samples(calls, number, outputs, _graph_outputs(calls))
        against = calls.bundle.expected_from or _graph_link(calls)
        if calls.bundle.expected_from and Reference.FLOAT_MODEL in calls.sets[0].references:
            # Quantizing the expected floats clipped them, which would hide a range that is wrong.
            floats = [given.references[Reference.FLOAT_MODEL] for given in calls.sets]
            samples = _samples(calls, number, outputs, floats)
            samples = [_dequantized(sample, output.grid) for sample in samples]
        comparison = compare(rule, output.grid, samples)
        yield _Check(calls, link, against, number, rule, comparison, samples)


def _reference_checks(calls: _Calls) -> Iterator[_Check]:
    graph, link = _graph_outputs(calls), _graph_link(calls)
    for number, output in enumerate(calls.rules):
        rule = calls.bundle.rule(output.name)
        if isinstance(rule, Bounded):
            samples = _samples(calls, number, graph, graph)
            comparison = compare(rule, None, samples)
            yield _Check(calls, link, "float64", number, rule, comparison, samples)
        if link is Link.QUANTIZED_GRAPH and calls.bundle.expected_from is None:
            yield _against_float_model(calls, number, rule)
    if calls.bundle.tosa_rule is not None:
        yield from _against_graph(calls, Link.TOSA_GRAPH, [given.expected for given in calls.sets])


def _against_float_model(calls: _Calls, output: int, rule: Rule) -> _Check:
    floats = [given.references[Reference.FLOAT_MODEL] for given in calls.sets]
    grid = calls.rules[output].grid
    every = [
        _dequantized(own, grid) for own in _samples(calls, output, _graph_outputs(calls), floats)
    ]
    samples = [sample for sample, given in zip(every, calls.sets, strict=True) if given.in_range]
    # Inputs that were not calibrated on may rightly be clipped, so they only give the figure.
    comparison = track(rule, samples) if samples else Comparison(None, track(rule, every).figures)
    return _Check(calls, Link.QUANTIZED_GRAPH, Link.FLOAT_MODEL, output, rule, comparison, samples)


def _dequantized(sample: Sample, grid: QParams | None) -> Sample:
    """Return `sample` with floats for the integers that stand for a float output."""
    floats = sample.reference.spec.dtype
    if grid is None or is_inexact(sample.actual.spec.dtype) or not is_inexact(floats):
        return sample
    if len(sample.actual.data) != sample.actual.spec.nbytes:
        return sample
    values = (widened(sample.actual) - grid.zero_point) * grid.scale
    return replace(sample, actual=Value.of(np.asarray(values, numpy_dtype(floats))))


def _device_checks(calls: _Calls, source: Link, outputs: Sequence[Values]) -> Iterator[_Check]:
    if (tosa_rule := calls.bundle.tosa_rule) is not None:
        expected = [given.expected for given in calls.sets]
        for number, output in enumerate(calls.rules):
            rule = calls.bundle.rule(tosa_rule) if output.grid else EXACT
            samples = _samples(calls, number, outputs, expected)
            comparison = compare(rule, output.grid, samples)
            yield _Check(calls, source, Link.TOSA_GRAPH, number, rule, comparison, samples)
    yield from _against_graph(calls, source, outputs)


def _zeros_would_pass(calls: _Calls) -> bool:
    """Try outputs of zero bytes, and then integers that stand for zero."""
    grids = [rule.grid for rule in calls.rules]
    integers = (not is_inexact(value.spec.dtype) for value in calls.sets[0].expected)
    differ = any(grid and is_integer for grid, is_integer in zip(grids, integers, strict=False))
    for own in [[None] * len(grids), *[grids] * differ]:
        zeros = [tuple(map(_zeros, given.expected, own)) for given in calls.sets]
        if not any(check.comparison.problem for check in _against_graph(calls, Link.DEVICE, zeros)):
            return True
    return False


def _zeros(like: Value, grid: QParams | None) -> Value:
    if grid is None or is_inexact(like.spec.dtype):
        return Value(like.spec, bytes(len(like.data)))
    return Value(
        like.spec, np.full(like.spec.shape, grid.zero_point).astype(like.spec.dtype).tobytes()
    )


def _summary(bundle: Bundle) -> str:
    elements = sum(value.array.size for given in bundle.sets for value in given.expected)
    names = ", ".join(f"'{name}'" for name in dict.fromkeys(rule.name for rule in bundle.all_rules))
    unit = "calls" if any(given.continues for given in bundle.sets) else "input sets"
    summary = f"{elements} elements of {len(bundle.sets)} {unit} met the rule {names}"
    if bundle.tosa_rule is None:
        return summary
    return f"{summary}, and the rule '{bundle.tosa_rule}' against the TOSA reference model"
