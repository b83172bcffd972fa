"""The errors of each element, and the statistics that the quantized and the float rules share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core.values import Array, Value
from harness.judging.compare.samples import widened
from harness.judging.error_map import Spread
from harness.judging.repeats import first_occurrences, without_clamped

# Limits on shares and means are widened by this many standard deviations of a small sample.
SIGMAS = 3.0


@dataclass(frozen=True)
class SetErrors:
    """One input set's values and errors, element by element."""

    label: str
    actual: Array
    reference: Array
    # In the rule's unit: steps, shares of the bound, or 1 for an unequal element.
    error: Array
    # Equal for elements that repeat one computation, and NaN where that is not known.
    unrounded: Array | None = None


def pool(sets: Sequence[SetErrors]) -> SetErrors:
    """Join the elements of all the input sets, flattened."""
    unrounded = [errors.unrounded.ravel() for errors in sets if errors.unrounded is not None]
    return SetErrors(
        "all input sets together",
        np.concatenate([errors.actual.ravel() for errors in sets]),
        np.concatenate([errors.reference.ravel() for errors in sets]),
        np.concatenate([errors.error.ravel() for errors in sets]),
        np.concatenate(unrounded) if unrounded else None,
    )


def with_unrounded(sets: Sequence[SetErrors], values: Sequence[Value | None]) -> list[SetErrors]:
    """Give each set the unrounded values by which its repeats are found."""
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


def without_repeats(errors: SetErrors) -> SetErrors:
    """Keep one element for each computation, as the limits that allow for chance need."""
    assert errors.unrounded is not None
    actual, reference, error = (a.ravel() for a in (errors.actual, errors.reference, errors.error))
    counted = first_occurrences(errors.unrounded.ravel(), actual, reference)
    return SetErrors(errors.label, actual[counted], reference[counted], error[counted])


def gain_problems(limit: float, error: Array, signal: Array, least_noise: float) -> Iterator[str]:
    """Fit the error to the signal, and allow for what the rest of the error could feign."""
    usable = np.isfinite(signal) & np.isfinite(error)
    error, signal = error[usable], signal[usable]
    if not 0 < (energy := float(np.square(signal).sum())) < math.inf:
        return
    gain = float((error * signal).sum()) / energy
    noise = max(least_noise, math.sqrt(np.square(error - gain * signal).mean()))
    if not abs(gain) <= limit + SIGMAS * noise / math.sqrt(energy):
        yield f"the gain is off by {gain:+.2%}, where the limit is {limit:.1%}"


def worst_spread(sets: Sequence[SetErrors], unit: str | None) -> Spread:
    """Return the errors of the input set that has the most error."""
    worst = max(sets, key=lambda errors: float(np.abs(errors.error).sum()))
    return Spread(worst.label, worst.error, unit)
