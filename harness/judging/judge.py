"""Judges a device's outputs against a bundle, link by link."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from harness.core.values import Values
from harness.core.verdicts import Link, Verdict
from harness.judging.bundle import Bundle
from harness.judging.checks import (
    MethodCalls,
    OutputCheck,
    calls_by_method,
    device_checks,
    graph_link,
    misses_by_more_than_noise,
    reference_checks,
    zeros_would_pass,
)
from harness.judging.compare import (
    Figures,
    Sample,
    compare,
)
from harness.judging.error_map import ErrorMap, map_errors
from harness.judging.error_size import error_size
from harness.judging.layers import LayerCheck, LayerFindings, describe_noise, judge_layers
from harness.judging.rules import QUANTIZED
from harness.judging.stated_tolerance import STATED_TOLERANCE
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
    # Those that were judged, in the order of the graph, and the module of the first that is wrong.
    layers: Sequence[LayerCheck] = ()
    first_departure: str | None = None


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
    by_method = calls_by_method(bundle)
    checks = [check for calls in by_method for check in reference_checks(calls)]
    for calls in by_method:
        checks += device_checks(calls, source, [output_sets[number] for number in calls.numbers])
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
            figures = figures | error_size(check.samples, check.step)
        errors.setdefault(check.name, []).append(figures)
    if layers.accuses and not any(check.link is probed_link for check in failed):
        failed.append(check := _layer_check(by_method[0], probed_link, layers))
        errors[check.name] = [check.comparison.figures | error_size(check.samples, check.step)]

    if failed:
        judgement = _failure(failed, errors)
    elif unexplained := [
        own for own in missed if not layers.clears or misses_by_more_than_noise(own)
    ]:
        judgement = _inconclusive(unexplained[0], layers, errors)
    elif all(map(zeros_would_pass, by_method)):
        message = (
            "Outputs of all zeros would pass, so this case proves nothing. "
            "Choose inputs or weights that give other values"
        )
        judgement = Judgement(Verdict.INVALID_CASE, message, None, errors)
    else:
        judgement = Judgement(Verdict.PASS, _summary(bundle, layers, bool(missed)), None, errors)
    # Probes that do not speak for the shipped program still show where to look for its fault.
    departure = layers.departure if any(own.link is probed_link for own in failed) else None
    notes = _layer_notes(bundle, layers, missed, failed, departure) + _noise_notes(bundle, checks)
    return replace(
        judgement,
        message="\n".join([judgement.message, *notes]),
        layers=layers.checks if layers.same_outputs or departure else (),
        first_departure=departure.layer.module if departure else None,
    )


def _is_fault(check: OutputCheck, layers: LayerFindings) -> bool:
    """Say whether a missed rule shows a fault, as a deep network's need not."""
    if check.comparison.inconclusive:
        return False
    is_end_to_end = check.against == graph_link(check.calls)
    # A comparison has no figures if shapes, NaNs or the steps themselves are wrong.
    if not (is_end_to_end and check.output_rule.by_layer and check.comparison.figures):
        return True
    return layers.accuses or (not layers.clears and misses_by_more_than_noise(check))


def _layer_check(calls: MethodCalls, link: Link, layers: LayerFindings) -> OutputCheck:
    """Return the first wrong layer's comparison, in the form of an output's."""
    own, probes = layers.departure, calls.bundle.probes
    assert own is not None and probes is not None
    calls, against = replace(calls, rules=probes.bundle.rules), graph_link(calls)
    return OutputCheck(
        calls, link, against, own.layer.output, own.rule, own.comparison, own.samples, own.name
    )


def _failure(failed: Sequence[OutputCheck], errors: dict[str, list[Figures]]) -> Judgement:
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
    missed: OutputCheck, layers: LayerFindings, errors: dict[str, list[Figures]]
) -> Judgement:
    doubt = "Quantization could explain that, so the device is not accused."
    if layers.clears:
        doubt = "That is far beyond the quantization noise, yet no layer can be accused."
    judgement = _failure([missed], errors)
    assert judgement.broken is not None
    message = f"{_headline(missed)}\n{judgement.broken.description}\n{doubt}"
    return replace(judgement, verdict=Verdict.INCONCLUSIVE, message=message, link=None)


def _headline(check: OutputCheck) -> str:
    if check.against == STATED_TOLERANCE:
        graph = graph_link(check.calls)
        return f"The {check.link} departs from the {graph} by more than the {check.against}."
    return f"The {check.link} departs from the {check.against} (rule '{check.rule.name}')."


def _layer_notes(
    bundle: Bundle,
    layers: LayerFindings,
    missed: Sequence[OutputCheck],
    failed: Sequence[OutputCheck],
    departure: LayerCheck | None,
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
    is_needed = bundle.by_layer if missed else bundle.is_deep
    is_wanted = bundle.probes or bundle.why_unprobed or is_needed
    if is_wanted and layers.obstacle and not layers.accuses:
        notes.append(f"The layers do not decide, since {layers.obstacle}.")
        if layers.departure and departure is None:
            notes.append(f"In the probed program, {layers.departure.name} misses its rule.")
    return notes


def _noise_notes(bundle: Bundle, checks: Sequence[OutputCheck]) -> list[str]:
    """Name the worst layer of a model that is noisier than a single operator may be."""
    is_noisy = any(
        figure > QUANTIZED.max_quantization_noise
        for check in checks
        for name, figure in check.comparison.figures.items()
        if name in ("noise", "part_noise")
    )
    worst = describe_noise(bundle.probes.layers) if is_noisy and bundle.probes else None
    return [f"{worst}."] if worst else []


def _earliest(failed: Sequence[OutputCheck]) -> tuple[OutputCheck, int | None]:
    """Return the failed check to report and, in a scenario, the first call that is wrong alone.

    That call matters most, since a spoilt buffer makes every later one wrong too.
    """
    first = min(failed, key=lambda check: list(Link).index(check.link))
    bundle = first.calls.bundle
    if not any(input_set.continues for input_set in bundle.sets) or first.layer:
        return first, None
    # The check of the noise holds only the samples that are in range.
    numbers = {bundle.label(number): number for number in range(len(bundle.sets))}

    def fails_alone(check: OutputCheck, sample: Sample) -> bool:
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


def _describe(first: OutputCheck, failed: Sequence[OutputCheck]) -> BrokenComparison:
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


def _is_next(check: OutputCheck, bundle: Bundle) -> bool:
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
    if stated := [given.tolerance for given in bundle.sets if given.tolerance]:
        summary += f". {len(stated)} of the {unit} also met the {STATED_TOLERANCE} ({stated[0]})"
    return f"{summary}. {by_layer}" if layers.clears and not is_by_layer_alone else summary
