"""The rules `float` and `float_deep`, which hold each element to a bound of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from harness.judging.compare.errors import GainFit, pool, without_repeats
from harness.judging.compare.samples import Comparison, Sample
from harness.judging.compare.shares import distinct_shares, error_totals, shares_of_bound
from harness.judging.error_map import Spread
from harness.judging.rules import (
    Bounded,
    DeepBounded,
)
from harness.judging.totals import ErrorTotals
from harness.judging.where import locate

_LEAST_FOR_A_FIT = 16
_BOUNDS = "times the bound"


def compare_bounded(rule: Bounded, samples: Sequence[Sample]) -> Comparison:
    """Hold each element to its bound, and the errors as a whole to the rule's limits."""
    totals = list(map(error_totals, samples))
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
            errors = shares_of_bound(sample)
            beyond = ~(errors.error <= 1)
            where = locate(beyond, errors.actual, errors.reference, errors.error)
            problem = f"{sample.label}: the error is up to {own.max_share:.3g} times its bound"
            errors.error[~beyond] = 0.0
            spread = Spread(sample.label, errors.error, _BOUNDS)
            return Comparison(f"{problem}. {where}", figures, spread)
    # Finding the repeats takes sorting. It is needless if no choice of elements could miss a limit.
    strictest = min(rule.max_gain_error, rule.max_relative_rms)
    is_clear = pooled.max_share <= rule.max_mean_share_of_bound and (
        not _is_wide(samples[0]) or math.sqrt(pooled.energy) <= strictest * pooled.peak < math.inf
    )
    if not is_clear and (failed := _statistical_problem(rule, samples, totals)):
        return replace(failed, figures=figures)
    if isinstance(rule, DeepBounded):
        limit = rule.max_times_pytorch_error
        for sample, own in zip(samples, totals, strict=True):
            if not (multiple := _times_pytorch_error(sample, own)) <= limit:
                amount = f"{multiple:.3g} times PyTorch's own, where the limit is {limit:g}"
                problem = f"{sample.label}: the RMS error against float64 is {amount}"
                return Comparison(problem, figures, _spread(sample))
    return Comparison(None, figures)


def _statistical_problem(
    rule: Bounded, samples: Sequence[Sample], totals: Sequence[ErrorTotals]
) -> Comparison | None:
    """Apply the limits on the mean, the gain and the RMS error, which count repeats once."""
    # For each set and then for all together, the number of distinct elements and their shares.
    sums, fit = np.zeros((len(samples) + 1, 2)), GainFit()
    for sets in distinct_shares(samples):
        pooled = without_repeats(pool(sets))
        sums += [(errors.error.size, errors.error.sum()) for errors in (*sets, pooled)]
        if _is_wide(samples[0]):
            fit += GainFit.of(pooled.actual - pooled.reference, pooled.reference)
    worst, _ = max(zip(samples, totals, strict=True), key=lambda pair: pair[1].shares)
    labelled = [*((sample.label, sample) for sample in samples), (pooled.label, worst)]
    limit = rule.max_mean_share_of_bound
    for (label, shown), (count, shares) in zip(labelled, sums, strict=True):
        if not shares <= limit * count + math.sqrt(count) * 0.75:
            mean = f"{shares / count:.0%} of its bound on average"
            problem = f"{label}: the error is {mean}, where the limit is {limit:.0%}"
            return Comparison(problem, {}, _spread(shown))
    if sum(own.elements for own in totals) >= _LEAST_FOR_A_FIT:
        for problem in _overall_problems(rule, fit):
            return Comparison(f"{pooled.label}: {problem}", {}, _spread(worst))
    return None


def _spread(sample: Sample) -> Spread:
    return Spread(sample.label, shares_of_bound(sample).error, _BOUNDS)


def _is_wide(sample: Sample) -> bool:
    return sample.reference.spec.dtype in ("float32", "float64")


def _times_pytorch_error(sample: Sample, totals: ErrorTotals) -> float:
    if sample.pytorch_error is None:
        raise ValueError("the rule float_deep needs PyTorch's own error")
    rms = math.sqrt(totals.energy / max(totals.finite, 1))
    return float(rms / np.abs(sample.pytorch_error.array)) if rms else 0.0


def _overall_problems(rule: Bounded, fit: GainFit) -> Iterator[str]:
    yield from fit.problems(rule.max_gain_error, least_noise=0.0)
    distance, size = math.sqrt(fit.error_energy), math.sqrt(fit.signal_energy)
    if size and not distance <= rule.max_relative_rms * size:
        limit = f"{rule.max_relative_rms:.0%}"
        yield f"the RMS error is {distance / size:.1%} of the signal, where the limit is {limit}"
