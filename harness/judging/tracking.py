"""Checks that the quantized graph follows the float model, which catches a faulty quantizer."""

import math
from collections.abc import Sequence

import numpy as np

from harness.core.values import is_inexact
from harness.judging.compare import Comparison, Sample, widened
from harness.judging.error_map import Spread
from harness.judging.rules import Rule
from harness.judging.where import locate


def track(rule: Rule, samples: Sequence[Sample]) -> Comparison:
    """Check one output's quantization noise against the rule's limit.

    Each sample's `actual` is the quantized graph's output, and its `reference` the float model's.
    """
    for sample in samples:
        got, wanted = sample.actual.spec, sample.reference.spec
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            problem = f"{sample.label}: got {got}, expected {wanted}"
            return Comparison(problem, {}, malformed=sample.label)
    if not samples:
        return Comparison(None, {})

    actual = np.concatenate([widened(sample.actual).ravel() for sample in samples])
    reference = np.concatenate([widened(sample.reference).ravel() for sample in samples])
    # No quantized value is NaN or infinite, so it cannot be asked to follow one.
    finite = np.isfinite(reference)
    error = np.abs(actual[finite] - reference[finite])
    if is_inexact(samples[0].reference.spec.dtype):
        signal = float(np.linalg.norm(reference[finite]))
        distance = float(np.linalg.norm(error))
        noise = distance / signal if signal else math.inf if distance else 0.0
        what = f"the RMS error is {noise:.1%} of the signal"
    else:
        noise = np.count_nonzero(error) / max(error.size, 1)
        what = f"{noise:.1%} of the elements differ"
    if noise <= rule.max_quantization_noise:
        return Comparison(None, {"noise": noise})
    where, spread = _worst(samples)
    problem = (
        f"{what}, where the limit is {rule.max_quantization_noise:.0%}. "
        f"Suspect the quantizer, or calibration data unlike the inputs. {where}"
    )
    return Comparison(problem, {"noise": noise}, spread)


def _worst(samples: Sequence[Sample]) -> tuple[str, Spread]:
    pairs = [(widened(sample.actual), widened(sample.reference)) for sample in samples]
    with np.errstate(invalid="ignore"):
        errors = [np.nan_to_num(np.abs(got - wanted)) for got, wanted in pairs]
    worst = max(range(len(samples)), key=lambda number: errors[number].max(initial=0))
    label, error = samples[worst].label, errors[worst]
    where = f"In {label}, {locate(error > 0, *pairs[worst], error)}"
    return where, Spread(label, error, "in absolute value")
