"""The rules `float` and `float_deep`, which hold each element to a bound of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from harness.judging.compare.errors import (
    SetErrors,
    gain_problems,
    pool,
    with_unrounded,
    without_repeats,
    worst_spread,
)
from harness.judging.compare.samples import Comparison, Sample, widened
from harness.judging.error_map import Spread
from harness.judging.rules import (
    Bounded,
    DeepBounded,
)
from harness.judging.totals import ErrorTotals, pieces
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
                return Comparison(
                    problem, figures, worst_spread([_shares_of_bound(sample)], _BOUNDS)
                )
    return Comparison(None, figures)


def error_totals(sample: Sample) -> ErrorTotals:
    """Sum up a sample's errors against its bounds, piece by piece."""
    parts = map(_shares_of_bound, sample_pieces(sample))
    return ErrorTotals.joined(ErrorTotals.of(x.actual, x.reference, x.error) for x in parts)


def sample_pieces(sample: Sample) -> Iterator[Sample]:
    """Yield a sample in short pieces, with the references of the float rule if it has them."""
    values = [sample.actual, sample.reference]
    if sample.float64 is not None and sample.bound is not None:
        values += [sample.float64, sample.bound]
    for parts in zip(*map(pieces, values), strict=True):
        yield Sample(sample.label, *parts)


def _statistical_problem(rule: Bounded, samples: Sequence[Sample]) -> Comparison | None:
    """Apply the limits on the mean, the gain and the RMS error, which count repeats once."""
    sets = [_shares_of_bound(sample) for sample in samples]
    sets = with_unrounded(sets, [sample.float64 for sample in samples])
    pooled, limit = pool(sets), rule.max_mean_share_of_bound
    distinct = without_repeats(pooled)
    for counted, shown in [
        *((without_repeats(errors), [errors]) for errors in sets),
        (distinct, sets),
    ]:
        count = counted.error.size
        if not counted.error.sum() <= limit * count + math.sqrt(count) * 0.75:
            mean = f"{counted.error.mean():.0%} of its bound on average"
            problem = f"{counted.label}: the error is {mean}, where the limit is {limit:.0%}"
            return Comparison(problem, {}, worst_spread(shown, _BOUNDS))
    if _is_wide(samples[0]) and pooled.error.size >= _LEAST_FOR_A_FIT:
        for problem in _overall_problems(rule, distinct):
            return Comparison(f"{pooled.label}: {problem}", {}, worst_spread(sets, _BOUNDS))
    return None


def _is_wide(sample: Sample) -> bool:
    return sample.reference.spec.dtype in ("float32", "float64")


def _times_pytorch_error(sample: Sample, totals: ErrorTotals) -> float:
    if sample.pytorch_error is None:
        raise ValueError("the rule float_deep needs PyTorch's own error")
    rms = math.sqrt(totals.energy / max(totals.finite, 1))
    return float(rms / np.abs(sample.pytorch_error.array)) if rms else 0.0


def _overall_problems(rule: Bounded, errors: SetErrors) -> Iterator[str]:
    finite = np.isfinite(errors.actual) & np.isfinite(errors.reference)
    signal = errors.reference[finite]
    error = errors.actual[finite] - signal
    yield from gain_problems(rule.max_gain_error, error, signal, least_noise=0.0)
    distance, size = np.linalg.norm(error), np.linalg.norm(signal)
    if size and not distance <= rule.max_relative_rms * size:
        limit = f"{rule.max_relative_rms:.0%}"
        yield f"the RMS error is {distance / size:.1%} of the signal, where the limit is {limit}"


def _shares_of_bound(sample: Sample) -> SetErrors:
    if sample.float64 is None or sample.bound is None:
        raise ValueError("the float rule needs a float64 reference and a bound")
    got, exact = widened(sample.actual), widened(sample.float64)
    # Where float64 gives no finite value to bound, only eager PyTorch's own will do.
    bounded = np.isfinite(exact) & np.isfinite(sample.bound.array)
    wanted = np.where(bounded, exact, widened(sample.reference))
    share = np.abs(got - wanted) / np.where(bounded, sample.bound.array, 0.0)
    # Non-finite elements were matched by place already.
    settled = ~np.isfinite(got) | (got == wanted)
    return SetErrors(sample.label, got, wanted, np.where(settled, 0.0, share))
