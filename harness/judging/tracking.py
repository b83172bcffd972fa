"""Checks that the quantized graph follows the float model, which catches a faulty quantizer."""

import math
from collections.abc import Sequence

import numpy as np

from harness.core.values import Array, Value, is_inexact
from harness.judging.compare import Comparison, Sample, widened
from harness.judging.error_map import Spread
from harness.judging.rules import QUANTIZED_DEEP, TIMES_THE_NOISE, Rule
from harness.judging.where import locate

# With fewer elements, the measured noise can be far below the true one by chance.
_LEAST_FOR_NOISE = 16


def track(rule: Rule, samples: Sequence[Sample], parts: Sequence[Value] = ()) -> Comparison:
    """Check one output's quantization noise against the rule's limit.

    Each sample's `actual` is the quantized graph's output, and its `reference` the float model's.
    For a concatenated output, `parts` numbers each sample's elements, and each part must meet the
    limit by itself.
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
    is_float = is_inexact(samples[0].reference.spec.dtype)
    figures = {"noise": (noise := _noise(actual[finite], reference[finite], is_float))}
    subject, shapes = "", [sample.reference.spec.shape for sample in samples]
    if noise <= rule.max_quantization_noise and [part.spec.shape for part in parts] == shapes:
        labels = np.concatenate([part.array.ravel() for part in parts])
        for label in np.unique(labels):
            chosen = finite & (labels == label)
            if (own := _noise(actual[chosen], reference[chosen], is_float)) > noise:
                noise, subject = own, f"in part {label} of the concatenation, "
        figures["part_noise"] = noise
    if noise <= rule.max_quantization_noise:
        return Comparison(None, figures)
    what = f"the RMS error is {noise:.1%} of the signal"
    if not is_float:
        what = f"{noise:.1%} of the elements differ"
    remedy = "Suspect the quantizer, or calibration data unlike the inputs"
    if subject:
        remedy = "The parts share one scale. Return them as separate outputs, or at like sizes"
    where, spread = _worst(samples)
    problem = f"{subject}{what}, where the limit is {rule.max_quantization_noise:.0%}. {remedy}."
    return Comparison(problem if subject else f"{problem} {where}", figures, spread)


def _noise(actual: Array, reference: Array, is_float: bool) -> float:
    if not is_float:
        return np.count_nonzero(actual != reference) / max(actual.size, 1)
    signal, distance = float(np.linalg.norm(reference)), float(np.linalg.norm(actual - reference))
    return distance / signal if signal else math.inf if distance else 0.0


def _worst(samples: Sequence[Sample]) -> tuple[str, Spread]:
    pairs = [(widened(sample.actual), widened(sample.reference)) for sample in samples]
    with np.errstate(invalid="ignore"):
        errors = [np.nan_to_num(np.abs(got - wanted)) for got, wanted in pairs]
    worst = max(range(len(samples)), key=lambda number: errors[number].max(initial=0))
    label, error = samples[worst].label, errors[worst]
    where = f"In {label}, {locate(error > 0, *pairs[worst], error)}"
    return where, Spread(label, error, "in absolute value")


def is_beyond_noise(outputs: Sequence[Sample], noise: Sequence[Sample]) -> bool:
    """Say whether a deep network's outputs are too far off for roundings to be the cause.

    Args:
        outputs: For each input set, the output under test beside the quantized graph's, in floats.
        noise: The quantized graph's beside the float model's, or nothing if there is no model.
    """
    if not is_inexact(outputs[0].reference.spec.dtype):
        # One rounding can change an index or a flag to any other.
        return False
    if sum(sample.reference.array.size for sample in noise) >= _LEAST_FOR_NOISE:
        levels = [_rms(widened(sample.actual) - widened(sample.reference)) for sample in noise]
        # A set whose own noise is low by chance gets the median's.
        limits = [TIMES_THE_NOISE * max(level, float(np.median(levels))) for level in levels]
    else:
        signal = max(_rms(widened(sample.reference)) for sample in outputs)
        limits = [QUANTIZED_DEEP.max_quantization_noise * signal] * len(outputs)
    errors = (_rms(widened(sample.actual) - widened(sample.reference)) for sample in outputs)
    return any(error > limit for error, limit in zip(errors, limits, strict=True))


def _rms(values: Array) -> float:
    finite = np.abs(values[np.isfinite(values)])
    return math.sqrt(np.square(finite).sum() / max(finite.size, 1))
