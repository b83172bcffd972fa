"""Sizes the error of a wrong output, alike under every rule. Expectations limit these figures."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from harness.core.values import Array, Value
from harness.judging.compare import Figures, Sample, widened
from harness.judging.totals import pieces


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
    peaks = [_peak(sample.reference) for sample in samples]
    relative, wrong = 0.0, 0
    with np.errstate(all="ignore"):
        for sample, peak in zip(samples, peaks, strict=True):
            for error, allowed in _errors(sample, step):
                wrong += int(np.count_nonzero((error > allowed) | np.isinf(error)))
                # Each set has its own scale, so that a set of extremes hides no other's error.
                if largest := error.max(initial=0):
                    relative = max(relative, largest / (peak or max(peaks)))
    # A few one-valued answers may all be wrong alike by chance.
    varies = not all(_is_uniform([sample.reference]) for sample in samples)
    got = [sample.actual for sample in samples]
    constant = _is_uniform(got) and (varies or not any(value.array.any() for value in got))
    return {
        "relative_error": float(relative),
        "share_wrong": wrong / max(sum(value.array.size for value in got), 1),
        "constant": int(constant and relative > 0),
    }


def _is_comparable(sample: Sample) -> bool:
    actual = sample.actual
    same_shape = actual.spec.shape == sample.reference.spec.shape
    return same_shape and len(actual.data) == actual.spec.nbytes


def _errors(sample: Sample, step: float | None) -> Iterator[tuple[Array, Array | float]]:
    """Yield each piece's errors, and how large they may be."""
    bounds: Iterable[Array | float] = itertools.repeat((step or 0) / 2)
    # An exact output beside a bounded one has a bound without data.
    if sample.bound is not None and sample.bound.data:
        bounds = _pieces(sample.bound)
    pairs = zip(_pieces(sample.actual), _pieces(sample.reference), strict=True)
    for (got, wanted), allowed in zip(pairs, bounds, strict=False):
        equal = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        error = np.where(equal, 0, np.abs(got - wanted))
        error[np.isnan(error)] = math.inf
        yield error, allowed


def _peak(value: Value) -> float:
    return float(max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in _pieces(value)))


def _pieces(value: Value) -> Iterator[Array]:
    return map(widened, pieces(value))


def _is_uniform(values: Sequence[Value]) -> bool:
    previous = np.empty(0)
    for piece in itertools.chain.from_iterable(map(_pieces, values)):
        previous = np.concatenate([previous[-1:], piece])
        if not np.array_equal(previous[1:], previous[:-1], equal_nan=True):
            return False
    return True
