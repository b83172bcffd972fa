"""The rules for a program whose graph is not known: a tolerance, or a limit on noise."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from harness.core.values import Value, is_inexact
from harness.judging.compare.errors import SetErrors, pool
from harness.judging.compare.floats import compare_bounded
from harness.judging.compare.quantized import compare_exact, compare_quantized
from harness.judging.compare.samples import Comparison, QParams, Sample, widened
from harness.judging.error_map import Spread
from harness.judging.noise import doubts, set_noises
from harness.judging.rules import (
    CLOSE,
    QUANTIZED_DEEP,
    TOLERANCES,
    Bounded,
    NoiseRule,
    Tolerance,
)
from harness.judging.where import locate


def compare_close(rule: Tolerance, samples: Sequence[Sample]) -> Comparison:
    """Hold each element to a tolerance that depends only on its dtype."""
    dtype = samples[0].reference.spec.dtype
    if not is_inexact(dtype):
        return compare_exact(None, samples)
    relative, absolute = TOLERANCES.get(dtype, (0.0, 0.0))
    bounded = []
    for sample in samples:
        wanted = widened(sample.reference)
        bound = np.asarray(absolute + relative * np.abs(wanted))
        bounded.append(replace(sample, float64=Value.of(wanted), bound=Value.of(bound)))
    # A tolerance is no worst case, so an error may use all of it on average.
    return compare_bounded(Bounded(**asdict(rule), max_mean_share_of_bound=1.0), bounded)


def compare_noisy(
    rule: NoiseRule, qparams: QParams | None, samples: Sequence[Sample]
) -> Comparison:
    """Hold a quantized program's output to a reference that was not quantized as it was."""
    if qparams is None and not is_inexact(samples[0].reference.spec.dtype):
        # Quantization may change an index, such as an argmax, by any amount.
        exact = compare_exact(None, samples)
        return replace(exact, inconclusive=exact.problem is not None)
    sets = [_real_errors(sample, qparams) for sample in samples]
    signals = [np.where(np.isfinite(x.reference), x.reference, 0).ravel() for x in sets]
    noises = set_noises([errors.error.ravel() for errors in sets], signals)
    noise, worst = max(zip(noises, sets, strict=True), key=lambda pair: pair[0])
    figures, is_noise = {"noise": noise}, noise <= rule.max_quantization_noise
    if rule.needs_fixed_limits:
        if qparams is None:
            fixed = compare_close(CLOSE, samples)
        else:
            fixed = compare_quantized(QUANTIZED_DEEP, qparams, samples)
        if fixed.problem is None or is_noise:
            is_doubtful = fixed.problem is not None
            return replace(fixed, figures=fixed.figures | figures, inconclusive=is_doubtful)
    if is_noise:
        problem = next(doubts(rule, noise, pool(sets).error, np.concatenate(signals)), None)
    else:
        limit = f"{rule.max_quantization_noise:.0%}"
        problem = f"the RMS error is {noise:.1%} of the signal, where the limit is {limit}"
    if problem is None:
        return Comparison(None, figures)
    spread = Spread(worst.label, np.abs(worst.error), "in absolute value")
    where = locate(worst.error != 0, worst.actual, worst.reference, np.abs(worst.error))
    return Comparison(f"{worst.label}: {problem}. {where}", figures, spread, inconclusive=is_noise)


def _real_errors(sample: Sample, qparams: QParams | None) -> SetErrors:
    got, wanted = widened(sample.actual), widened(sample.reference)
    if qparams is not None and not is_inexact(sample.reference.spec.dtype):
        got, wanted = got - qparams.zero_point, wanted - qparams.zero_point
    # Non-finite elements were matched by place already.
    return SetErrors(sample.label, got, wanted, np.where(np.isfinite(wanted), got - wanted, 0.0))
