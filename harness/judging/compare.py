"""Applies one rule to one output, over all the input sets.

Each check asks whether a figure is within its limit, never whether it is beyond, so NaN fails.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import ml_dtypes
import numpy as np

from harness.core.values import Array, Value, is_inexact
from harness.judging.error_map import Spread
from harness.judging.noise import doubts, set_noises
from harness.judging.repeats import first_occurrences, without_clamped
from harness.judging.rules import (
    CLOSE,
    NUDGED_RUNS,
    QUANTIZED_DEEP,
    QUANTIZED_SWAYING,
    TOLERANCES,
    Bounded,
    DeepBounded,
    Exact,
    NoiseRule,
    QuantizedRule,
    Rule,
    Tolerance,
)
from harness.judging.sway import swayed
from harness.judging.totals import ErrorTotals, pieces
from harness.judging.where import locate

# Limits on shares and means are widened by this many standard deviations of a small sample.
_SIGMAS = 3.0
# However small the sample, a mean error of this many steps is an offset.
_OFFSET_STEPS = 0.75
_LEAST_FOR_A_FIT = 16
_STEPS, _BOUNDS = "steps", "times the bound"

Figures = dict[str, float]


@dataclass(frozen=True)
class QParams:
    """The scale and the zero point of a quantized tensor. One *step* is one `scale`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Sample:
    """One output of one input set. The float rule also needs `float64` and `bound`."""

    label: str
    actual: Value
    reference: Value
    float64: Value | None = None
    bound: Value | None = None
    # Without it, quantized_swaying has the limits of quantized_deep.
    nudged: Value | None = None
    # Of a quantized output: values that are equal only where a computation is repeated.
    unrounded: Value | None = None
    # For the rule float_deep: PyTorch's own RMS error against float64, as one number.
    pytorch_error: Value | None = None


@dataclass(frozen=True)
class Comparison:
    """The outcome of holding one output to a rule, with the figures that were measured."""

    # None if the rule is met.
    problem: str | None
    figures: Figures
    # The errors behind a problem, where it is one of values.
    spread: Spread | None = None
    # The label of a sample that has the wrong shape, dtype or size.
    malformed: str | None = None
    misplaces_non_finite: bool = False
    # Whether a sound program could show this problem too.
    inconclusive: bool = False


@dataclass(frozen=True)
class _Errors:
    label: str
    actual: Array
    reference: Array
    # In the rule's unit: steps, shares of the bound, or 1 for an unequal element.
    error: Array
    # Equal for elements that repeat one computation, and NaN where that is not known.
    unrounded: Array | None = None


def compare(rule: Rule, qparams: QParams | None, samples: Sequence[Sample]) -> Comparison:
    """Apply a rule to one output, and return the first problem and the figures.

    Args:
        rule: The rule to meet.
        qparams: The output's scale and zero point, or None if it is not quantized.
        samples: The output of each input set, with its references.

    Raises:
        ValueError: The rule is the float rule, and a sample lacks `float64` or `bound`.
    """
    if not samples:
        return Comparison("there is nothing to compare", {})
    with np.errstate(all="ignore"):
        for sample in samples:
            if problem := _structure_problem(sample):
                return Comparison(f"{sample.label}: {problem}", {}, malformed=sample.label)
            if failed := _misplaced_non_finite(sample) or _off_the_grid(sample, qparams):
                return failed
        if isinstance(rule, QuantizedRule):
            return _compare_quantized(rule, qparams or QParams(1.0, 0), samples)
        if isinstance(rule, Bounded):
            return _compare_bounded(rule, samples)
        if isinstance(rule, Tolerance):
            return _compare_close(rule, samples)
        if isinstance(rule, NoiseRule):
            return _compare_noisy(rule, qparams, samples)
        return _compare_exact(qparams, samples)


def widened(value: Value) -> Array:
    """Return a value's elements as float64, or as complex128 if they are complex."""
    return value.array.astype(np.complex128 if "complex" in value.spec.dtype else np.float64)


def _structure_problem(sample: Sample) -> str | None:
    actual, reference = sample.actual.spec, sample.reference.spec
    # The order in memory is left out, since it changes no value.
    same_type = (actual.kind, actual.dtype) == (reference.kind, reference.dtype)
    if not same_type or actual.shape != reference.shape:
        return f"got {actual}, expected {reference}"
    if len(sample.actual.data) != reference.nbytes:
        return f"got {len(sample.actual.data)} bytes, expected {reference.nbytes} for {reference}"
    return None


def _misplaced_non_finite(sample: Sample) -> Comparison | None:
    if not is_inexact(sample.reference.spec.dtype):
        return None
    if np.isfinite(sample.actual.array).all() and np.isfinite(sample.reference.array).all():
        return None
    got, wanted = widened(sample.actual), widened(sample.reference)
    agree = (np.isfinite(got) & np.isfinite(wanted)) | _equal(got, wanted)
    if agree.all():
        return None
    problem = f"{sample.label}: NaN or infinity is misplaced. {locate(~agree, got, wanted)}"
    return Comparison(problem, {}, Spread(sample.label, ~agree), misplaces_non_finite=True)


def _equal(got: Array, wanted: Array) -> Array:
    return np.asarray((got == wanted) | ((got != got) & (wanted != wanted)))


def _off_the_grid(sample: Sample, qparams: QParams | None) -> Comparison | None:
    """Find floats between the steps, since rounding them would hide a small error in the scale."""
    if qparams is None or not is_inexact(sample.actual.spec.dtype):
        return None
    steps = widened(sample.actual) / qparams.scale
    epsilon = float(ml_dtypes.finfo(sample.actual.array.dtype).eps)
    between = np.abs(steps - np.rint(steps)) > 4 * epsilon * np.abs(steps)
    if not between.any():
        return None
    where = locate(between, widened(sample.actual), widened(sample.reference))
    problem = f"values lie between the steps of the scale {qparams.scale:.6g}"
    return Comparison(f"{sample.label}: {problem}. {where}", {}, Spread(sample.label, between))


def _integers(value: Value, qparams: QParams) -> Array:
    if not is_inexact(value.spec.dtype):
        return widened(value)
    return np.asarray(np.rint(widened(value) / qparams.scale) + qparams.zero_point)


def _step_errors(qparams: QParams, samples: Sequence[Sample]) -> list[_Errors]:
    pairs = [
        (_integers(sample.actual, qparams), _integers(sample.reference, qparams))
        for sample in samples
    ]
    return [
        _Errors(sample.label, got, wanted, np.where(_equal(got, wanted), 0.0, got - wanted))
        for sample, (got, wanted) in zip(samples, pairs, strict=True)
    ]


def _pooled(sets: Sequence[_Errors]) -> _Errors:
    unrounded = [errors.unrounded.ravel() for errors in sets if errors.unrounded is not None]
    return _Errors(
        "all input sets together",
        np.concatenate([errors.actual.ravel() for errors in sets]),
        np.concatenate([errors.reference.ravel() for errors in sets]),
        np.concatenate([errors.error.ravel() for errors in sets]),
        np.concatenate(unrounded) if unrounded else None,
    )


def _with_unrounded(sets: Sequence[_Errors], values: Sequence[Value | None]) -> list[_Errors]:
    arrays = [
        widened(value)
        if value is not None and value.spec.shape == errors.error.shape
        else np.full(errors.error.shape, np.nan)
        for errors, value in zip(sets, values, strict=True)
    ]
    return [
        replace(errors, unrounded=array)
        for errors, array in zip(sets, without_clamped(arrays), strict=True)
    ]


def _distinct(errors: _Errors) -> _Errors:
    """Keep one element for each computation, as the limits that allow for chance need."""
    assert errors.unrounded is not None
    actual, reference, error = (a.ravel() for a in (errors.actual, errors.reference, errors.error))
    counted = first_occurrences(errors.unrounded.ravel(), actual, reference)
    return _Errors(errors.label, actual[counted], reference[counted], error[counted])


def _step_figures(error: Array) -> Figures:
    return {
        "elements": error.size,
        "differing": int(np.count_nonzero(error)),
        "max_steps": float(np.abs(error).max(initial=0)),
        "mean_steps": float(error.sum() / max(error.size, 1)),
    }


def _compare_exact(qparams: QParams | None, samples: Sequence[Sample]) -> Comparison:
    if qparams is not None:
        sets = _step_errors(qparams, samples)
        figures = _step_figures(_pooled(sets).error)
    else:
        # Not widened: float64 cannot tell large int64 values apart.
        pairs = [(sample.label, sample.actual.array, sample.reference.array) for sample in samples]
        sets = [_Errors(label, got, wanted, ~_equal(got, wanted)) for label, got, wanted in pairs]
        figures = {
            "elements": sum(errors.error.size for errors in sets),
            "differing": sum(int(np.count_nonzero(errors.error)) for errors in sets),
        }
    for errors in sets:
        if errors.error.any():
            amount = f" by up to {_steps(errors.error)}" if qparams else ""
            problem = f"{errors.label}: values differ{amount}. {_locate(errors)}"
            return Comparison(problem, figures, _spread([errors], _STEPS if qparams else None))
    return Comparison(None, figures)


def _compare_quantized(
    rule: QuantizedRule, qparams: QParams, samples: Sequence[Sample]
) -> Comparison:
    sets = _with_unrounded(_step_errors(qparams, samples), [sample.unrounded for sample in samples])
    pooled = _pooled(sets)
    figures = _step_figures(pooled.error)
    for errors, sample in zip(sets, samples, strict=True):
        for problem in _step_problems(limits(rule, qparams, [sample]), qparams, _distinct(errors)):
            return Comparison(
                f"{errors.label}: {problem}. {_locate(errors)}", figures, _spread([errors], _STEPS)
            )
    rule, pooled = limits(rule, qparams, samples), _distinct(pooled)
    problems = list(_step_problems(rule, qparams, pooled))
    mean = pooled.error.sum() / max(pooled.error.size, 1)
    if not abs(mean) < max(_OFFSET_STEPS, rule.max_mean):
        problems.append(f"the mean error is {mean:+.3g} steps")
    if problems:
        return Comparison(f"{pooled.label}: {problems[0]}", figures, _spread(sets, _STEPS))
    return Comparison(None, figures)


def limits(rule: QuantizedRule, qparams: QParams, samples: Sequence[Sample]) -> QuantizedRule:
    """Return `rule` with its limits for these `samples`. Only quantized_swaying's vary."""
    if rule is not QUANTIZED_SWAYING:
        return rule
    errors, signals = [], []
    for sample in samples:
        stacked = (NUDGED_RUNS, *sample.reference.spec.shape)
        if sample.nudged is None or sample.nudged.spec.shape != stacked:
            return rule
        wanted = _integers(sample.reference, qparams).ravel()
        errors.append(_integers(sample.nudged, qparams).reshape(NUDGED_RUNS, wanted.size) - wanted)
        signals.append(wanted - qparams.zero_point)
    return swayed(rule, np.concatenate(errors, axis=1), np.concatenate(signals))


def _step_problems(rule: QuantizedRule, qparams: QParams, errors: _Errors) -> Iterator[str]:
    error, count = errors.error, errors.error.size
    if not np.abs(error).max(initial=0) <= rule.max_steps:
        yield f"off by up to {_steps(error)}, where the limit is {rule.max_steps}"
    # The spread that chance gives a count, or a sum, of errors at the permitted rate.
    chance = max(1.0, _SIGMAS * math.sqrt(rule.max_share_differing * count))
    if not abs(error.sum()) <= rule.max_mean * count + max(chance, rule.max_steps):
        yield f"the mean error is {error.mean():+.3g} steps, where the limit is {rule.max_mean}"
    differing = np.count_nonzero(error)
    if not differing <= rule.max_share_differing * count + chance:
        limit = f"{rule.max_share_differing:.0%}"
        yield f"{differing / count:.1%} of the elements differ, where the limit is {limit}"
    if rule.max_gain_error is not None:
        signal = errors.reference - qparams.zero_point
        yield from _gain_problems(rule.max_gain_error, error, signal, least_noise=1.0)


def _gain_problems(limit: float, error: Array, signal: Array, least_noise: float) -> Iterator[str]:
    """Fit the error to the signal, and allow for what the rest of the error could feign."""
    usable = np.isfinite(signal) & np.isfinite(error)
    error, signal = error[usable], signal[usable]
    if not 0 < (energy := float(np.square(signal).sum())) < math.inf:
        return
    gain = float((error * signal).sum()) / energy
    noise = max(least_noise, math.sqrt(np.square(error - gain * signal).mean()))
    if not abs(gain) <= limit + _SIGMAS * noise / math.sqrt(energy):
        yield f"the gain is off by {gain:+.2%}, where the limit is {limit:.1%}"


def _compare_bounded(rule: Bounded, samples: Sequence[Sample]) -> Comparison:
    totals = list(map(_totals, samples))
    pooled = ErrorTotals.joined(totals)
    figures = {
        "elements": pooled.elements,
        "max_abs": pooled.max_abs,
        "max_share_of_bound": pooled.max_share,
        "mean_share_of_bound": pooled.shares / max(pooled.elements, 1),
    }
    if isinstance(rule, DeepBounded):
        figures["times_pytorch_error"] = max(map(_times_pytorch_error, samples, totals))
    for sample, own in zip(samples, totals, strict=True):
        if not own.max_share <= 1:
            errors = _shares_of_bound(sample)
            beyond = ~(errors.error <= 1)
            where = locate(beyond, errors.actual, errors.reference, errors.error)
            problem = f"{sample.label}: the error is up to {own.max_share:.3g} times its bound"
            spread = Spread(sample.label, np.where(beyond, errors.error, 0.0), _BOUNDS)
            return Comparison(f"{problem}. {where}", figures, spread)
    # Finding the repeats takes sorting. It is needless if no choice of elements could miss a limit.
    strictest = min(rule.max_gain_error, rule.max_relative_rms)
    is_clear = pooled.max_share <= rule.max_mean_share_of_bound and (
        not _is_wide(samples[0]) or math.sqrt(pooled.energy) <= strictest * pooled.peak < math.inf
    )
    if not is_clear and (failed := _statistical_problem(rule, samples)):
        return replace(failed, figures=figures)
    if isinstance(rule, DeepBounded):
        limit = rule.max_times_pytorch_error
        for sample, own in zip(samples, totals, strict=True):
            if not (multiple := _times_pytorch_error(sample, own)) <= limit:
                amount = f"{multiple:.3g} times PyTorch's own, where the limit is {limit:g}"
                problem = f"{sample.label}: the RMS error against float64 is {amount}"
                return Comparison(problem, figures, _spread([_shares_of_bound(sample)], _BOUNDS))
    return Comparison(None, figures)


def _statistical_problem(rule: Bounded, samples: Sequence[Sample]) -> Comparison | None:
    """Apply the limits on the mean, the gain and the RMS error, which count repeats once."""
    sets = [_shares_of_bound(sample) for sample in samples]
    sets = _with_unrounded(sets, [sample.float64 for sample in samples])
    pooled, limit = _pooled(sets), rule.max_mean_share_of_bound
    distinct = _distinct(pooled)
    for counted, shown in [*((_distinct(errors), [errors]) for errors in sets), (distinct, sets)]:
        count = counted.error.size
        if not counted.error.sum() <= limit * count + math.sqrt(count) * 0.75:
            mean = f"{counted.error.mean():.0%} of its bound on average"
            problem = f"{counted.label}: the error is {mean}, where the limit is {limit:.0%}"
            return Comparison(problem, {}, _spread(shown, _BOUNDS))
    if _is_wide(samples[0]) and pooled.error.size >= _LEAST_FOR_A_FIT:
        for problem in _overall_problems(rule, distinct):
            return Comparison(f"{pooled.label}: {problem}", {}, _spread(sets, _BOUNDS))
    return None


def _is_wide(sample: Sample) -> bool:
    return sample.reference.spec.dtype in ("float32", "float64")


def _totals(sample: Sample) -> ErrorTotals:
    parts = map(_shares_of_bound, _pieces(sample))
    return ErrorTotals.joined(ErrorTotals.of(x.actual, x.reference, x.error) for x in parts)


def _pieces(sample: Sample) -> Iterator[Sample]:
    """Yield a sample in short pieces, with the references of the float rule if it has them."""
    values = [sample.actual, sample.reference]
    if sample.float64 is not None and sample.bound is not None:
        values += [sample.float64, sample.bound]
    for parts in zip(*map(pieces, values), strict=True):
        yield Sample(sample.label, *parts)


def is_wrong_at_the_start(rule: Rule, qparams: QParams | None, sample: Sample) -> bool:
    """Say whether one of a sample's first elements misses its rule, which is quick to see."""
    if qparams is not None or _structure_problem(sample):
        return False
    if isinstance(rule, Bounded):
        with np.errstate(all="ignore"):
            return _totals(next(_pieces(sample))).max_share > 1
    first = (next(pieces(value)).array for value in (sample.actual, sample.reference))
    return isinstance(rule, Exact) and not _equal(*first).all()


def _compare_close(rule: Tolerance, samples: Sequence[Sample]) -> Comparison:
    dtype = samples[0].reference.spec.dtype
    if not is_inexact(dtype):
        return _compare_exact(None, samples)
    relative, absolute = TOLERANCES.get(dtype, (0.0, 0.0))
    bounded = []
    for sample in samples:
        wanted = widened(sample.reference)
        bound = np.asarray(absolute + relative * np.abs(wanted))
        bounded.append(replace(sample, float64=Value.of(wanted), bound=Value.of(bound)))
    # A tolerance is no worst case, so an error may use all of it on average.
    return _compare_bounded(Bounded(**asdict(rule), max_mean_share_of_bound=1.0), bounded)


def _compare_noisy(
    rule: NoiseRule, qparams: QParams | None, samples: Sequence[Sample]
) -> Comparison:
    if qparams is None and not is_inexact(samples[0].reference.spec.dtype):
        # Quantization may change an index, such as an argmax, by any amount.
        exact = _compare_exact(None, samples)
        return replace(exact, inconclusive=exact.problem is not None)
    sets = [_real_errors(sample, qparams) for sample in samples]
    signals = [np.where(np.isfinite(x.reference), x.reference, 0).ravel() for x in sets]
    noises = set_noises([errors.error.ravel() for errors in sets], signals)
    noise, worst = max(zip(noises, sets, strict=True), key=lambda pair: pair[0])
    figures, is_noise = {"noise": noise}, noise <= rule.max_quantization_noise
    if rule.needs_fixed_limits:
        fixed = compare(CLOSE if qparams is None else QUANTIZED_DEEP, qparams, samples)
        if fixed.problem is None or is_noise:
            is_doubtful = fixed.problem is not None
            return replace(fixed, figures=fixed.figures | figures, inconclusive=is_doubtful)
    if is_noise:
        problem = next(doubts(rule, noise, _pooled(sets).error, np.concatenate(signals)), None)
    else:
        limit = f"{rule.max_quantization_noise:.0%}"
        problem = f"the RMS error is {noise:.1%} of the signal, where the limit is {limit}"
    if problem is None:
        return Comparison(None, figures)
    spread = Spread(worst.label, np.abs(worst.error), "in absolute value")
    where = locate(worst.error != 0, worst.actual, worst.reference, np.abs(worst.error))
    return Comparison(f"{worst.label}: {problem}. {where}", figures, spread, inconclusive=is_noise)


def _real_errors(sample: Sample, qparams: QParams | None) -> _Errors:
    got, wanted = widened(sample.actual), widened(sample.reference)
    if qparams is not None and not is_inexact(sample.reference.spec.dtype):
        got, wanted = got - qparams.zero_point, wanted - qparams.zero_point
    # Non-finite elements were matched by place already.
    return _Errors(sample.label, got, wanted, np.where(np.isfinite(wanted), got - wanted, 0.0))


def _times_pytorch_error(sample: Sample, totals: ErrorTotals) -> float:
    if sample.pytorch_error is None:
        raise ValueError("the rule float_deep needs PyTorch's own error")
    rms = math.sqrt(totals.energy / max(totals.finite, 1))
    return float(rms / np.abs(sample.pytorch_error.array)) if rms else 0.0


def _overall_problems(rule: Bounded, errors: _Errors) -> Iterator[str]:
    finite = np.isfinite(errors.actual) & np.isfinite(errors.reference)
    signal = errors.reference[finite]
    error = errors.actual[finite] - signal
    yield from _gain_problems(rule.max_gain_error, error, signal, least_noise=0.0)
    distance, size = np.linalg.norm(error), np.linalg.norm(signal)
    if size and not distance <= rule.max_relative_rms * size:
        limit = f"{rule.max_relative_rms:.0%}"
        yield f"the RMS error is {distance / size:.1%} of the signal, where the limit is {limit}"


def _shares_of_bound(sample: Sample) -> _Errors:
    if sample.float64 is None or sample.bound is None:
        raise ValueError("the float rule needs a float64 reference and a bound")
    got, exact = widened(sample.actual), widened(sample.float64)
    # Where float64 gives no finite value to bound, only eager PyTorch's own will do.
    bounded = np.isfinite(exact) & np.isfinite(sample.bound.array)
    wanted = np.where(bounded, exact, widened(sample.reference))
    share = np.abs(got - wanted) / np.where(bounded, sample.bound.array, 0.0)
    # Non-finite elements were matched by place already.
    settled = ~np.isfinite(got) | (got == wanted)
    return _Errors(sample.label, got, wanted, np.where(settled, 0.0, share))


def _spread(sets: Sequence[_Errors], unit: str | None) -> Spread:
    """Return the errors of the input set that has the most error."""
    worst = max(sets, key=lambda errors: float(np.abs(errors.error).sum()))
    return Spread(worst.label, worst.error, unit)


def _locate(errors: _Errors) -> str:
    return locate(errors.error != 0, errors.actual, errors.reference, errors.error)


def _steps(error: Array) -> str:
    most = np.abs(error).max()
    return f"{most:.0f} step{'' if most == 1 else 's'}"
