"""The rule `exact`, and the rules for quantized outputs, which count errors in steps."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from harness.core.values import Array, Value, is_inexact
from harness.judging.compare.errors import (
    SIGMAS,
    GainFit,
    SetErrors,
    pool,
    with_unrounded,
    without_repeats,
    worst_spread,
)
from harness.judging.compare.samples import Comparison, Figures, QParams, Sample, equal, widened
from harness.judging.rules import (
    NUDGED_RUNS,
    QUANTIZED_SWAYING,
    QuantizedRule,
)
from harness.judging.sway import swayed
from harness.judging.where import locate

# However small the sample, a mean error of this many steps is an offset.
_OFFSET_STEPS = 0.75
_STEPS = "steps"


def compare_exact(qparams: QParams | None, samples: Sequence[Sample]) -> Comparison:
    """Demand equal elements, or equal steps if the output is quantized."""
    if qparams is not None:
        sets = _step_errors(qparams, samples)
        figures = _step_figures(pool(sets).error)
    else:
        # Not widened: float64 cannot tell large int64 values apart.
        pairs = [(sample.label, sample.actual.array, sample.reference.array) for sample in samples]
        sets = [SetErrors(label, got, wanted, ~equal(got, wanted)) for label, got, wanted in pairs]
        figures = {
            "elements": sum(errors.error.size for errors in sets),
            "differing": sum(int(np.count_nonzero(errors.error)) for errors in sets),
        }
    for errors in sets:
        if errors.error.any():
            amount = f" by up to {_steps(errors.error)}" if qparams else ""
            problem = f"{errors.label}: values differ{amount}. {_locate(errors)}"
            return Comparison(problem, figures, worst_spread([errors], _STEPS if qparams else None))
    return Comparison(None, figures)


def compare_quantized(
    rule: QuantizedRule, qparams: QParams, samples: Sequence[Sample]
) -> Comparison:
    """Hold the errors, in steps, to a rule's limits: for each set, and for all together."""
    sets = with_unrounded(_step_errors(qparams, samples), [sample.unrounded for sample in samples])
    pooled = pool(sets)
    figures = _step_figures(pooled.error)
    for errors, sample in zip(sets, samples, strict=True):
        for problem in _step_problems(
            _limits(rule, qparams, [sample]), qparams, without_repeats(errors)
        ):
            return Comparison(
                f"{errors.label}: {problem}. {_locate(errors)}",
                figures,
                worst_spread([errors], _STEPS),
            )
    rule, pooled = _limits(rule, qparams, samples), without_repeats(pooled)
    problems = list(_step_problems(rule, qparams, pooled))
    mean = pooled.error.sum() / max(pooled.error.size, 1)
    if not abs(mean) < max(_OFFSET_STEPS, rule.max_mean):
        problems.append(f"the mean error is {mean:+.3g} steps")
    if problems:
        return Comparison(f"{pooled.label}: {problems[0]}", figures, worst_spread(sets, _STEPS))
    return Comparison(None, figures)


def _limits(rule: QuantizedRule, qparams: QParams, samples: Sequence[Sample]) -> QuantizedRule:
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


def _integers(value: Value, qparams: QParams) -> Array:
    if not is_inexact(value.spec.dtype):
        return widened(value)
    return np.asarray(np.rint(widened(value) / qparams.scale) + qparams.zero_point)


def _step_errors(qparams: QParams, samples: Sequence[Sample]) -> list[SetErrors]:
    pairs = [
        (_integers(sample.actual, qparams), _integers(sample.reference, qparams))
        for sample in samples
    ]
    return [
        SetErrors(sample.label, got, wanted, np.where(equal(got, wanted), 0.0, got - wanted))
        for sample, (got, wanted) in zip(samples, pairs, strict=True)
    ]


def _step_figures(error: Array) -> Figures:
    return {
        "elements": error.size,
        "differing": int(np.count_nonzero(error)),
        "max_steps": float(np.abs(error).max(initial=0)),
        "mean_steps": float(error.sum() / max(error.size, 1)),
    }


def _step_problems(rule: QuantizedRule, qparams: QParams, errors: SetErrors) -> Iterator[str]:
    error, count = errors.error, errors.error.size
    if not np.abs(error).max(initial=0) <= rule.max_steps:
        yield f"off by up to {_steps(error)}, where the limit is {rule.max_steps}"
    # The spread that chance gives a count, or a sum, of errors at the permitted rate.
    chance = max(1.0, SIGMAS * math.sqrt(rule.max_share_differing * count))
    if not abs(error.sum()) <= rule.max_mean * count + max(chance, rule.max_steps):
        yield f"the mean error is {error.mean():+.3g} steps, where the limit is {rule.max_mean}"
    differing = np.count_nonzero(error)
    if not differing <= rule.max_share_differing * count + chance:
        limit = f"{rule.max_share_differing:.0%}"
        yield f"{differing / count:.1%} of the elements differ, where the limit is {limit}"
    if rule.max_gain_error is not None:
        signal = errors.reference - qparams.zero_point
        yield from GainFit.of(error, signal).problems(rule.max_gain_error, least_noise=1.0)


def _locate(errors: SetErrors) -> str:
    return locate(errors.error != 0, errors.actual, errors.reference, errors.error)


def _steps(error: Array) -> str:
    most = np.abs(error).max()
    return f"{most:.0f} step{'' if most == 1 else 's'}"
