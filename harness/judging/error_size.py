"""Sizes the error of a wrong output, alike under every rule. Expectations limit these figures."""

import math
from collections.abc import Sequence

import numpy as np

from harness.core.values import Array, Value
from harness.judging.compare import Figures, Sample, widened


def error_size(samples: Sequence[Sample], step: float | None) -> Figures:
    """Measure how wrong one output is, over all its input sets.

    Args:
        samples: The output of each input set, with its reference.
        step: The scale of a quantized output.

    Returns:
        `relative_error` is the largest error, as a share of the largest magnitude in its input
        set's reference. It is infinite for a wrong shape, and for a misplaced NaN or infinity.
        `share_wrong` is the share of elements that differ, by more than their bound if they have
        one. `constant` is 1 where a single value stands in for the answer, as when a program
        writes only zeros.
    """
    if not samples or not all(map(_is_comparable, samples)):
        return {"relative_error": math.inf, "share_wrong": 1.0, "constant": 0}
    got = _joined([sample.actual for sample in samples])
    wanted = _joined([sample.reference for sample in samples])
    bounds = [sample.bound for sample in samples if sample.bound is not None]
    allowed = _joined(bounds) if len(bounds) == len(samples) else (step or 0) / 2
    with np.errstate(all="ignore"):
        equal = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        error = np.where(equal, 0, np.abs(got - wanted))
        error[np.isnan(error)] = math.inf
        relative = np.where(equal, 0, error / _scales(samples)).max(initial=0)
    # A few one-valued answers may all be wrong alike by chance.
    varies = not all(_is_uniform(sample.reference.array.ravel()) for sample in samples)
    constant = _is_uniform(got) and (varies or not got.any())
    return {
        "relative_error": float(relative),
        "share_wrong": np.count_nonzero((error > allowed) | np.isinf(error)) / max(error.size, 1),
        "constant": int(constant and relative > 0),
    }


def _is_comparable(sample: Sample) -> bool:
    actual = sample.actual
    same_shape = actual.spec.shape == sample.reference.spec.shape
    return same_shape and len(actual.data) == actual.spec.nbytes


def _scales(samples: Sequence[Sample]) -> Array:
    """Each element gets its own set's scale, so that a set of extremes hides no other's error."""
    references = [widened(sample.reference) for sample in samples]
    peaks = [np.abs(values[np.isfinite(values)]).max(initial=0) for values in references]
    return np.repeat([peak or max(peaks) for peak in peaks], [values.size for values in references])


def _joined(values: Sequence[Value]) -> Array:
    return np.concatenate([widened(value).ravel() for value in values])


def _is_uniform(array: Array) -> bool:
    return np.array_equal(array[1:], array[:-1], equal_nan=True)
