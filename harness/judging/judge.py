"""Judges a device's outputs against a bundle, link by link."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from harness.core.values import Value, Values, is_inexact, numpy_dtype
from harness.core.verdicts import Link, Verdict
from harness.judging.bundle import Bundle, InputSet, OutputRule, Reference
from harness.judging.compare import (
    Comparison,
    Figures,
    QParams,
    Sample,
    compare,
    is_wrong_at_the_start,
    widened,
)
from harness.judging.error_map import ErrorMap, map_errors
from harness.judging.error_size import error_size
from harness.judging.layers import LayerCheck, LayerFindings, describe_noise, judge_layers
from harness.judging.repeats import has_few_values
from harness.judging.rules import EXACT, QUANTIZED, Bounded, Rule
from harness.judging.tracking import is_beyond_noise, track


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
    # Those that were judged, in the order of the graph, and the module of the first that is wrong.
    layers: Sequence[LayerCheck] = ()
    first_departure: str | None = None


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


@dataclass(frozen=True, eq=False)
class _Check:
    """One output of one link, compared with a reference."""

    calls: _Calls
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
        return f"{self.link} vs {self.against}{', by layer' if self.layer else ''}"

    @property
    def output_rule(self) -> OutputRule:
        return self.calls.rules[self.output]


def judge(bundle: Bundle, output_sets: Sequence[Values], source: Link = Link.DEVICE) -> Judgement:
    """Compare outputs with a bundle's references. No other function can give a pass.

    A model takes up to four forms, called links: the float model, the quantized graph, the TOSA
    graph and the device's program. Each is compared with those before it, and the first
    comparison that fails shows which tool is at fault. For a deep network, the comparisons of
    its layers take the place of those of its outputs, if the bundle's probes speak for it.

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
    has_tosa = bundle.tosa_rule is not None
    probed_link = Link.TOSA_GRAPH if has_tosa else source
    layers = judge_layers(
        bundle, [own.expected for own in bundle.sets] if has_tosa else output_sets
    )
    missed = [check for check in checks if check.comparison.problem]
    failed = [check for check in missed if _is_fault(check, layers)]
    errors: dict[str, list[Figures]] = {}
    for check in checks:
        figures = check.comparison.figures
        if check in failed and _is_next(check, bundle):
            figures = figures | error_size(check.samples, _step(check))
        errors.setdefault(check.name, []).append(figures)
    if layers.accuses and not any(check.link is probed_link for check in failed):
        failed.append(check := _layer_check(by_method[0], probed_link, layers))
        errors[check.name] = [check.comparison.figures | error_size(check.samples, _step(check))]

    if failed:
        judgement = _failure(failed, errors)
    elif unexplained := [own for own in missed if not layers.clears or _is_beyond_noise(own)]:
        judgement = _inconclusive(unexplained[0], layers, errors)
    elif all(map(_zeros_would_pass, by_method)):
        message = (
            "Outputs of all zeros would pass, so this case proves nothing. "
            "Choose inputs or weights that give other values"
        )
        judgement = Judgement(Verdict.INVALID_CASE, message, None, errors)
    else:
        judgement = Judgement(Verdict.PASS, _summary(bundle, layers, bool(missed)), None, errors)
    # Probes that do not speak for the shipped program still show where to look for its fault.
    departure = layers.departure if any(own.link is probed_link for own in failed) else None
    notes = _layer_notes(bundle, layers, failed, departure) + _noise_notes(bundle, checks)
    return replace(
        judgement,
        message="\n".join([judgement.message, *notes]),
        layers=layers.checks if layers.same_outputs or departure else (),
        first_departure=departure.layer.module if departure else None,
    )


def _is_fault(check: _Check, layers: LayerFindings) -> bool:
    """Say whether a missed rule shows a fault, as a deep network's need not."""
    if check.comparison.inconclusive:
        return False
    is_end_to_end = check.against == _graph_link(check.calls)
    # A comparison has no figures if shapes, NaNs or the steps themselves are wrong.
    if not (is_end_to_end and check.output_rule.by_layer and check.comparison.figures):
        return True
    return layers.accuses or (not layers.clears and _is_beyond_noise(check))


def _is_beyond_noise(check: _Check) -> bool:
    calls, grid, noise = check.calls, check.output_rule.grid, []
    if _graph_link(calls) is Link.QUANTIZED_GRAPH:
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


def _layer_check(calls: _Calls, link: Link, layers: LayerFindings) -> _Check:
    """Return the first wrong layer's comparison, in the form of an output's."""
    own, probes = layers.departure, calls.bundle.probes
    assert own is not None and probes is not None
    calls, against = replace(calls, rules=probes.bundle.rules), _graph_link(calls)
    return _Check(
        calls, link, against, own.layer.output, own.rule, own.comparison, own.samples, own.name
    )


def _failure(failed: Sequence[_Check], errors: dict[str, list[Figures]]) -> Judgement:
    first, wrong_call = _earliest(failed)
    broken, bundle = _describe(first, failed), first.calls.bundle
    # If eager PyTorch misses the bound, the case cannot say anything about a device.
    verdict = Verdict.INVALID_CASE if first.against == "float64" else Verdict.MISMATCH
    lines = [
        _headline(first),
        broken.description,
        *([] if wrong_call is None else [f"First wrong call: {bundle.label(wrong_call)}"]),
        f"First broken link: {first.link}",
        # So that an expectation of one link's fault need not hide a later one's.
        *(f"Broken too: {link}" for link in broken.later_links),
    ]
    spread = None if first.layer else first.comparison.spread
    error_map = None if spread is None else map_errors(spread, first.output)
    return Judgement(verdict, "\n".join(lines), first.link, errors, error_map, broken)


def _inconclusive(
    missed: _Check, layers: LayerFindings, errors: dict[str, list[Figures]]
) -> Judgement:
    doubt = "Quantization could explain that, so the device is not accused."
    if layers.clears:
        doubt = "That is far beyond the quantization noise, yet no layer can be accused."
    judgement = _failure([missed], errors)
    assert judgement.broken is not None
    message = f"{_headline(missed)}\n{judgement.broken.description}\n{doubt}"
    return replace(judgement, verdict=Verdict.INCONCLUSIVE, message=message, link=None)


def _headline(check: _Check) -> str:
    return f"The {check.link} departs from the {check.against} (rule '{check.rule.name}')."


def _layer_notes(
    bundle: Bundle, layers: LayerFindings, failed: Sequence[_Check], departure: LayerCheck | None
) -> list[str]:
    notes = []
    if departure is not None:
        notes.append(f"First departure: {departure.name}")
        if not any(check.layer for check in failed[:1]):
            notes[-1] += (
                f", under the rule '{departure.rule.name}'. In {departure.comparison.problem}"
            )
    elif layers.clears and failed:
        graph = "" if bundle.tosa_rule is None else " of the TOSA graph"
        notes.append(f"Each of the {len(layers.checks)} layers{graph} meets its own rule.")
    is_wanted = bundle.probes or bundle.why_unprobed or any(x.by_layer for x in bundle.all_rules)
    if is_wanted and layers.obstacle and not layers.accuses:
        notes.append(f"The layers do not decide, since {layers.obstacle}.")
        if layers.departure and departure is None:
            notes.append(f"In the probed program, {layers.departure.name} misses its rule.")
    return notes


def _noise_notes(bundle: Bundle, checks: Sequence[_Check]) -> list[str]:
    """Name the worst layer of a model that is noisier than a single operator may be."""
    is_noisy = any(
        figure > QUANTIZED.max_quantization_noise
        for check in checks
        for name, figure in check.comparison.figures.items()
        if name in ("noise", "part_noise")
    )
    worst = describe_noise(bundle.probes.layers) if is_noisy and bundle.probes else None
    return [f"{worst}."] if worst else []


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
    if not any(input_set.continues for input_set in bundle.sets) or first.layer:
        return first, None
    # The check of the noise holds only the samples that are in range.
    numbers = {bundle.label(number): number for number in range(len(bundle.sets))}

    def fails_alone(check: _Check, sample: Sample) -> bool:
        if check.against == Link.FLOAT_MODEL and check.link is Link.QUANTIZED_GRAPH:
            return track(check.rule, [sample]).problem is not None
        return compare(check.rule, check.output_rule.grid, [sample]).problem is not None

    wrong = (
        (check, numbers[sample.label])
        for check in failed
        if check.name == first.name
        for sample in check.samples
        if fails_alone(check, sample)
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
    subject = f"Layer {first.layer}" if first.layer else f"Output {first.output}"
    description = f"{subject}, {comparison.problem}"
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
    stored = [given.references for given in calls.sets if given.in_range]
    parts = [own[Reference.PARTS][output] for own in stored if Reference.PARTS in own]
    comparison = (
        track(rule, samples, parts) if samples else Comparison(None, track(rule, every).figures)
    )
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


def _summary(bundle: Bundle, layers: LayerFindings, is_by_layer_alone: bool) -> str:
    elements = sum(value.array.size for given in bundle.sets for value in given.expected)
    names = ", ".join(f"'{name}'" for name in dict.fromkeys(rule.name for rule in bundle.all_rules))
    unit = "calls" if any(given.continues for given in bundle.sets) else "input sets"
    summary = f"{elements} elements of {len(bundle.sets)} {unit} met the rule {names}"
    by_layer = f"Each of {len(layers.checks)} layers met its rule, on the inputs that it was given"
    if is_by_layer_alone:
        summary = f"{by_layer}, in {len(bundle.sets)} {unit}"
    if bundle.tosa_rule is not None:
        joint = ". The outputs met" if is_by_layer_alone else ", and"
        summary += f"{joint} the rule '{bundle.tosa_rule}' against the TOSA reference model"
    return f"{summary}. {by_layer}" if layers.clears and not is_by_layer_alone else summary
