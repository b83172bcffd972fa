"""Judges a device's outputs against a bundle, link by link."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from harness.core.values import Value, Values
from harness.core.verdicts import Link, Verdict
from harness.judging.bundle import Bundle, InputSet, Reference
from harness.judging.compare import Comparison, Figures, Sample, compare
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
class _Check:
    """One output of one link, compared with a reference."""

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
        A `pass`, a `mismatch`, or an `invalid_case` if the case can show nothing about a device.
    """
    if broken := _miscounted(bundle, output_sets):
        message = f"{broken.description}\nFirst broken link: {source}"
        return Judgement(Verdict.MISMATCH, message, source, broken=broken)
    checks = [*_reference_checks(bundle), *_device_checks(bundle, source, output_sets)]
    errors: dict[str, list[Figures]] = {}
    for check in checks:
        figures = check.comparison.figures
        if check.comparison.problem and _is_next(check, bundle):
            grid = bundle.rules[check.output].grid
            figures = figures | error_size(check.samples, grid.scale if grid else None)
        errors.setdefault(check.name, []).append(figures)

    if failed := [check for check in checks if check.comparison.problem]:
        first, broken = failed[0], _first_broken(bundle, failed)
        # If eager PyTorch misses the bound, the case cannot say anything about a device.
        verdict = Verdict.INVALID_CASE if first.against == "float64" else Verdict.MISMATCH
        lines = [
            f"The {first.link} departs from the {first.against} (rule '{first.rule.name}').",
            broken.description,
            f"First broken link: {first.link}",
            # So that an expectation of one link's fault need not hide a later one's.
            *(f"Broken too: {link}" for link in broken.later_links),
        ]
        spread = first.comparison.spread
        error_map = None if spread is None else map_errors(spread, first.output)
        return Judgement(verdict, "\n".join(lines), first.link, errors, error_map, broken)
    if _zeros_would_pass(bundle):
        message = (
            "Outputs of all zeros would pass, so this case proves nothing. "
            "Choose inputs or weights that give other values"
        )
        return Judgement(Verdict.INVALID_CASE, message, None, errors)
    return Judgement(Verdict.PASS, _summary(bundle), None, errors)


def _first_broken(bundle: Bundle, failed: Sequence[_Check]) -> BrokenComparison:
    first, comparison = failed[0], failed[0].comparison
    if comparison.spread is None:
        kind, label = ProblemKind.STRUCTURE, comparison.malformed
    else:
        kind = ProblemKind.NON_FINITE if comparison.misplaces_non_finite else ProblemKind.VALUES
        label = comparison.spread.label
    number = next((n for n in range(len(bundle.sets)) if _label(bundle, n) == label), 0)
    later = dict.fromkeys(
        check.link for check in failed if check.link is not first.link and _is_next(check, bundle)
    )
    description = f"Output {first.output}, {comparison.problem}"
    return BrokenComparison(kind, description, number, first.name, tuple(later))


def _is_next(check: _Check, bundle: Bundle) -> bool:
    """Say whether a link is compared with the one just before, whose fault it cannot inherit."""
    skips_tosa = check.link is Link.DEVICE and check.against is not Link.TOSA_GRAPH
    return bundle.tosa_rule is None or not skips_tosa


def _label(bundle: Bundle, number: int) -> str:
    return f"input set {number} ({bundle.sets[number].label})"


def _miscounted(bundle: Bundle, output_sets: Sequence[Values]) -> BrokenComparison | None:
    if not bundle.sets or len(output_sets) != len(bundle.sets):
        text = f"Got outputs for {len(output_sets)} input sets, expected {len(bundle.sets)}"
        return BrokenComparison(ProblemKind.STRUCTURE, text)
    expected = len(bundle.rules)
    for number, outputs in enumerate(output_sets):
        if not outputs or len(outputs) != expected:
            text = f"Got {len(outputs)} outputs for {_label(bundle, number)}, expected {expected}"
            return BrokenComparison(ProblemKind.STRUCTURE, text, number)
    return None


def _graph_outputs(bundle: Bundle) -> list[Values]:
    """Return what PyTorch computes for the graph that was lowered."""
    return [given.references.get(Reference.PYTORCH_GRAPH, given.expected) for given in bundle.sets]


def _graph_link(bundle: Bundle) -> Link:
    quantized = Reference.FLOAT_MODEL in bundle.sets[0].references
    return Link.QUANTIZED_GRAPH if quantized else Link.FLOAT_MODEL


def _samples(
    bundle: Bundle, output: int, actual: Sequence[Values], reference: Sequence[Values]
) -> list[Sample]:
    samples = []
    for number, input_set in enumerate(bundle.sets):
        exact, bound, nudged = (
            input_set.references[name][output] if name in input_set.references else None
            for name in (Reference.FLOAT64, Reference.BOUND, Reference.NUDGED)
        )
        got, wanted = actual[number][output], reference[number][output]
        unrounded = _unrounded(input_set, output) if bundle.rules[output].grid else None
        samples.append(Sample(_label(bundle, number), got, wanted, exact, bound, nudged, unrounded))
    return samples


def _unrounded(input_set: InputSet, output: int) -> Value | None:
    """Return values that tell a quantized output's computations apart, if the set has any."""
    graph = input_set.references.get(Reference.PYTORCH_GRAPH, input_set.expected)[output]
    floats = input_set.references.get(Reference.FLOAT_MODEL)
    if floats and not np.array_equal(floats[output].array, graph.array):
        return floats[output]
    # The module came quantized. Its different computations share a few hundred output values.
    return graph if has_few_values(input_set.inputs) else None


def _against_graph(bundle: Bundle, link: Link, outputs: Sequence[Values]) -> Iterator[_Check]:
    for number, output in enumerate(bundle.rules):
        rule = bundle.rule(output.name)
        samples = _samples(bundle, number, outputs, _graph_outputs(bundle))
        comparison = compare(rule, output.grid, samples)
        yield _Check(link, _graph_link(bundle), number, rule, comparison, samples)


def _reference_checks(bundle: Bundle) -> Iterator[_Check]:
    graph, link = _graph_outputs(bundle), _graph_link(bundle)
    for number, output in enumerate(bundle.rules):
        rule = bundle.rule(output.name)
        if isinstance(rule, Bounded):
            samples = _samples(bundle, number, graph, graph)
            yield _Check(link, "float64", number, rule, compare(rule, None, samples), samples)
        if link is Link.QUANTIZED_GRAPH:
            floats = [given.references[Reference.FLOAT_MODEL] for given in bundle.sets]
            pairs = zip(_samples(bundle, number, graph, floats), bundle.sets, strict=True)
            samples = [sample for sample, input_set in pairs if input_set.in_range]
            yield _Check(link, Link.FLOAT_MODEL, number, rule, track(rule, samples), samples)
    if bundle.tosa_rule is not None:
        yield from _against_graph(
            bundle, Link.TOSA_GRAPH, [given.expected for given in bundle.sets]
        )


def _device_checks(bundle: Bundle, source: Link, output_sets: Sequence[Values]) -> Iterator[_Check]:
    if bundle.tosa_rule is not None:
        expected = [given.expected for given in bundle.sets]
        for number, output in enumerate(bundle.rules):
            rule = bundle.rule(bundle.tosa_rule) if output.grid else EXACT
            samples = _samples(bundle, number, output_sets, expected)
            comparison = compare(rule, output.grid, samples)
            yield _Check(source, Link.TOSA_GRAPH, number, rule, comparison, samples)
    yield from _against_graph(bundle, source, output_sets)


def _zeros_would_pass(bundle: Bundle) -> bool:
    zeros = [
        tuple(Value(value.spec, bytes(len(value.data))) for value in given.expected)
        for given in bundle.sets
    ]
    return not any(check.comparison.problem for check in _against_graph(bundle, Link.DEVICE, zeros))


def _summary(bundle: Bundle) -> str:
    elements = sum(value.array.size for given in bundle.sets for value in given.expected)
    names = ", ".join(f"'{name}'" for name in dict.fromkeys(rule.name for rule in bundle.rules))
    summary = f"{elements} elements of {len(bundle.sets)} input sets met the rule {names}"
    if bundle.tosa_rule is None:
        return summary
    return f"{summary}, and the rule '{bundle.tosa_rule}' against the TOSA reference model"
