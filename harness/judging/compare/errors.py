"""The errors of each element, and the statistics that the quantized and the float rules share."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from harness.core.values import Array, Value
from harness.judging.compare.samples import widened
from harness.judging.error_map import Spread
from harness.judging.repeats import clamp_bounds, first_occurrences, without_clamped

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
    bounds = clamp_bounds(arrays)
    return [
        replace(errors, unrounded=without_clamped(array, bounds))
        for errors, array in zip(sets, arrays, strict=True)
    ]


def without_repeats(errors: SetErrors) -> SetErrors:
    """Keep one element for each computation, as the limits that allow for chance need."""
    assert errors.unrounded is not None
    arrays = [a.ravel() for a in (errors.actual, errors.reference, errors.error, errors.unrounded)]
    counted = first_occurrences(arrays[3], arrays[0], arrays[1])
    return SetErrors(errors.label, *(array[counted] for array in arrays))


@dataclass(frozen=True)
class GainFit:
    """The sums that fit an error to its signal. Those of several pieces add up."""

    count: int = 0
    signal_energy: float = 0.0
    error_energy: float = 0.0
    product: float = 0.0

    @classmethod
    def of(cls, error: Array, signal: Array) -> "GainFit":
        """Sum up the elements at which both are finite."""
        usable = np.isfinite(signal) & np.isfinite(error)
        error, signal = error[usable], signal[usable]
        pairs = ((signal, signal), (error, error), (error, signal))
        return cls(error.size, *(float((left * right).sum()) for left, right in pairs))

    def __add__(self, other: "GainFit") -> "GainFit":
        return GainFit(*map(operator.add, astuple(self), astuple(other)))

    def problems(self, limit: float, least_noise: float) -> Iterator[str]:
        """Hold the gain to `limit`, and allow for what the rest of the error could feign."""
        if not 0 < self.signal_energy < math.inf:
            return
        gain = self.product / self.signal_energy
        rest = self.error_energy - gain * self.product
        noise = max(least_noise, math.sqrt(rest / self.count) if rest > 0 else 0.0)
        if not abs(gain) <= limit + SIGMAS * noise / math.sqrt(self.signal_energy):
            yield f"the gain is off by {gain:+.2%}, where the limit is {limit:.1%}"


def worst_spread(sets: Sequence[SetErrors], unit: str | None) -> Spread:
    """Return the errors of the input set that has the most error."""
    worst = max(sets, key=lambda errors: float(np.abs(errors.error).sum()))
    return Spread(worst.label, worst.error, unit)
