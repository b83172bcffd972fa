"""Says where in a tensor the errors lie."""

from collections.abc import Iterator

import numpy as np

from harness.core.values import Array

_EXAMPLES = 3
_MOST_INDICES_LISTED = 6


def locate(wrong: Array, actual: Array, reference: Array, error: Array | None = None) -> str:
    """Describe the count and extent of the `wrong` elements, and the worst of them by `error`."""
    wrong = np.asarray(wrong)
    count = int(np.count_nonzero(wrong))
    extent = ", ".join(_extent(wrong, axis) for axis in range(wrong.ndim))
    lines = [f"{count} of {wrong.size} elements, within [{extent}] of {list(wrong.shape)}:"]
    for place in _worst(wrong, error, min(count, _EXAMPLES)):
        index = tuple(int(position) for position in np.unravel_index(place, wrong.shape))
        got, wanted = _number(actual[index]), _number(reference[index])
        lines.append(f"  at {list(index)}: got {got}, expected {wanted}")
    return "\n".join(lines)


def _worst(wrong: Array, error: Array | None, count: int) -> Iterator[int]:
    """Yield the flat places of the `count` largest errors. A NaN comes after every number."""
    size = np.zeros(wrong.size) if error is None else np.abs(np.asarray(error, np.float64).ravel())
    size[np.isnan(size)] = -1
    size[~wrong.ravel()] = -2
    for _ in range(count):
        yield (place := int(size.argmax()))
        size[place] = -2


def _extent(wrong: Array, axis: int) -> str:
    others = tuple(other for other in range(wrong.ndim) if other != axis)
    indices = np.flatnonzero(wrong.any(axis=others))
    if indices.size == wrong.shape[axis]:
        return ":"
    if indices.size <= _MOST_INDICES_LISTED:
        return "|".join(map(str, indices))
    return f"{indices[0]}:{indices[-1] + 1}"


def _number(element: Array) -> str:
    number = element.item()
    return f"{number:.9g}" if isinstance(number, float | complex) else str(number)
