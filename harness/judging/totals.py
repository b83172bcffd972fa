"""Sums up a float output's errors piece by piece, so that a large one needs little memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from harness.core.values import Array, Value

ELEMENTS_IN_A_PIECE = 2**15


def pieces(value: Value) -> Iterator[Value]:
    """Yield a value's elements in PyTorch's order, as short flat values. There is at least one."""
    flat = value.array.reshape(-1)
    for start in range(0, max(flat.size, 1), ELEMENTS_IN_A_PIECE):
        yield Value.of(flat[start : start + ELEMENTS_IN_A_PIECE])


@dataclass(frozen=True)
class ErrorTotals:
    """The sums and the maxima from which the figures of the float rule follow.

    Attributes:
        elements: How many there are.
        finite: How many of them have a finite error.
        shares: The sum of the errors, each as a share of its bound.
        energy: The sum of the squares of the finite errors.
        max_share: The largest share of a bound. It is NaN if any is.
        max_abs: The largest error.
        peak: The largest magnitude of the reference, where the error is finite.
    """

    elements: int
    finite: int
    shares: float
    energy: float
    max_share: float
    max_abs: float
    peak: float

    @classmethod
    def of(cls, actual: Array, reference: Array, shares: Array) -> Self:
        """Sum up one piece, given each error as a share of its bound."""
        error = np.abs(actual - reference)
        finite = np.isfinite(error)
        return cls(
            error.size,
            int(np.count_nonzero(finite)),
            float(shares.sum()),
            float(np.square(error[finite]).sum()),
            float(shares.max(initial=0)),
            float(np.where(shares > 0, error, 0).max(initial=0)),
            float(np.abs(reference[finite]).max(initial=0)),
        )

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Return the totals of all the `parts` together."""
        table = np.array([list(vars(part).values()) for part in parts])
        elements, finite, *sums = table[:, :4].sum(0).tolist()
        return cls(int(elements), int(finite), *sums, *table[:, 4:].max(0).tolist())
