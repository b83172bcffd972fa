"""A small picture of where in an output the errors lie. A result carries it for the report."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import StringConstraints

from harness.core.stored import Record
from harness.core.values import Array

_MOST_PLANES = 16
_MOST_ON_A_SIDE = 64
_MOST_CELLS = 2048
_DARKEST = 9


@dataclass(frozen=True)
class Spread:
    """The error of each element of one output, for one input set."""

    label: str
    error: Array
    # None where an element is only right or wrong.
    unit: str | None = None


class ErrorMap(Record):
    """A coarse picture of an output's errors, with a plane for its last two axes.

    All the other axes are flattened into one, which counts the planes.
    """

    output: int
    label: str
    shape: tuple[int, ...]
    unit: str | None
    # The largest finite error.
    largest: float
    # How many planes, rows and columns each cell stands for. It shows the worst of them.
    cell: tuple[int, int, int]
    # Each plane's rows, with a digit for each cell: 0 for no error, up to 9 for the largest.
    planes: tuple[tuple[Annotated[str, StringConstraints(pattern=r"^[0-9]+$")], ...], ...]


def map_errors(spread: Spread, output: int) -> ErrorMap | None:
    """Draw the errors of the output numbered `output`. Return None if it has no elements."""
    shape = np.shape(spread.error)
    error = np.abs(np.asarray(spread.error, np.float64).ravel())
    if error.size == 0:
        return None
    largest = float(error.max(initial=0, where=np.isfinite(error)))
    error = error.reshape(-1, *(1, 1, *shape)[-2:])
    cell = _cell(error.shape)
    for axis, step in reversed(list(enumerate(cell))):
        error = np.maximum.reduceat(error, np.arange(0, error.shape[axis], step), axis)
    finite = np.isfinite(error)
    # Rounded up, so that no error is too small to show.
    shades = np.ceil(np.where(finite, error, 0) / (largest or 1) * _DARKEST).clip(error > 0)
    shades = np.where(finite, shades, _DARKEST).astype(np.uint8)
    return ErrorMap(
        output=output,
        label=spread.label,
        shape=shape,
        unit=spread.unit,
        largest=largest,
        cell=cell,
        planes=tuple(tuple("".join(map(str, row)) for row in plane) for plane in shades.tolist()),
    )


def _cell(shape: tuple[int, ...]) -> tuple[int, int, int]:
    planes, rows, columns = shape
    shown = min(planes, _MOST_PLANES)
    side = _MOST_ON_A_SIDE
    while shown * min(rows, side) * min(columns, side) > _MOST_CELLS:
        side -= 1
    return math.ceil(planes / shown), math.ceil(rows / side), math.ceil(columns / side)
