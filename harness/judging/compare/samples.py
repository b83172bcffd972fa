"""What a comparison takes and what it returns."""

from dataclasses import dataclass

import numpy as np

from harness.core.values import Array, Value
from harness.judging.error_map import Spread

Figures = dict[str, float]


@dataclass(frozen=True)
class QParams:
    """The scale and the zero point of a quantized tensor. One *step* is one `scale`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Sample:
    """One output of one input set. The float rule also needs `float64` and `bound`."""

    label: str
    actual: Value
    reference: Value
    float64: Value | None = None
    bound: Value | None = None
    # Without it, quantized_swaying has the limits of quantized_deep.
    nudged: Value | None = None
    # Of a quantized output: values that are equal only where a computation is repeated.
    unrounded: Value | None = None
    # For the rule float_deep: PyTorch's own RMS error against float64, as one number.
    pytorch_error: Value | None = None


@dataclass(frozen=True)
class Comparison:
    """The outcome of holding one output to a rule, with the figures that were measured."""

    # None if the rule is met.
    problem: str | None
    figures: Figures
    # The errors behind a problem, where it is one of values.
    spread: Spread | None = None
    # The label of a sample that has the wrong shape, dtype or size.
    malformed: str | None = None
    misplaces_non_finite: bool = False
    # Whether a sound program could show this problem too.
    inconclusive: bool = False


def widened(value: Value) -> Array:
    """Return a value's elements as float64, or as complex128 if they are complex."""
    return value.array.astype(np.complex128 if "complex" in value.spec.dtype else np.float64)


def equal(got: Array, wanted: Array) -> Array:
    """Return where two arrays are equal, counting NaN as equal to NaN."""
    return np.asarray((got == wanted) | ((got != got) & (wanted != wanted)))
