"""Makes the checks that every rule shares, and then hands an output to its own rule."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from harness.core.values import is_inexact
from harness.judging.compare.floats import compare_bounded
from harness.judging.compare.graph_free import compare_close, compare_noisy
from harness.judging.compare.quantized import compare_exact, compare_quantized
from harness.judging.compare.samples import Comparison, QParams, Sample, equal, widened
from harness.judging.compare.shares import error_totals, sample_pieces
from harness.judging.error_map import Spread
from harness.judging.rules import (
    Bounded,
    Exact,
    NoiseRule,
    QuantizedRule,
    Rule,
    Tolerance,
)
from harness.judging.totals import pieces
from harness.judging.where import locate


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
            return compare_quantized(rule, qparams or QParams(1.0, 0), samples)
        if isinstance(rule, Bounded):
            return compare_bounded(rule, samples)
        if isinstance(rule, Tolerance):
            return compare_close(rule, samples)
        if isinstance(rule, NoiseRule):
            return compare_noisy(rule, qparams, samples)
        return compare_exact(qparams, samples)


def is_wrong_at_the_start(rule: Rule, qparams: QParams | None, sample: Sample) -> bool:
    """Say whether one of a sample's first elements misses its rule, which is quick to see."""
    if qparams is not None or _structure_problem(sample):
        return False
    if isinstance(rule, Bounded):
        with np.errstate(all="ignore"):
            return error_totals(next(sample_pieces(sample))).max_share > 1
    first = (next(pieces(value)).array for value in (sample.actual, sample.reference))
    return isinstance(rule, Exact) and not equal(*first).all()


def is_well_formed(sample: Sample) -> bool:
    """Say whether a sample has the kind, dtype, shape and size of its reference."""
    return _structure_problem(sample) is None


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
    agree = (np.isfinite(got) & np.isfinite(wanted)) | equal(got, wanted)
    if agree.all():
        return None
    problem = f"{sample.label}: NaN or infinity is misplaced. {locate(~agree, got, wanted)}"
    return Comparison(problem, {}, Spread(sample.label, ~agree), misplaces_non_finite=True)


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
